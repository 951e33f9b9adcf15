from buddy import create_agent
from support.scripted import call, calls, say


async def test_a_secret_reaches_the_model_through_no_tool(model, project):
    (project / ".env").write_text("K=planted\n")
    (project / ".env.example").write_text("K=example\n")
    model.script(
        calls(
            ("Read", {"file_path": ".env"}),
            ("Bash", {"command": "cat .env"}),
            ("Bash", {"command": "grep -r K ."}),
            ("Grep", {"pattern": "K", "output_mode": "content"}),
        ),
        say("done"),
    )
    async with create_agent() as agent:
        reply = await agent.reply("go")
    assert [denial.tool_name for denial in reply.denials] == ["Read", "Bash", "Bash"]
    assert "K=example" in model.results[-1]
    assert "planted" not in "".join(model.results)


async def test_plan_mode_stops_a_script_that_would_save_a_file(model, project):
    script = "python3 -c \"open('a.json', 'w').write('{}')\""
    model.script(call("Bash", command=script), say("done"))
    async with create_agent(permission_mode="plan", allow=["Bash"]) as agent:
        reply = await agent.reply("go")
    assert len(reply.denials) == 1
    assert not (project / "a.json").exists()
