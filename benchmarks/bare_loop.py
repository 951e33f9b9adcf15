"""The baseline: the least that streams replies through `openai` and runs their commands."""

import json
import subprocess

import openai

client = openai.OpenAI()
tools = [{"type": "function", "function": {"name": "Bash", "parameters": {"type": "object"}}}]
messages = [{"role": "user", "content": "go"}]
while True:
    stream = client.chat.completions.create(model="m", messages=messages, tools=tools, stream=True)
    calls = [c for part in stream for one in part.choices for c in one.delta.tool_calls or ()]
    if not calls:
        break
    messages.append({"role": "assistant", "tool_calls": [call.to_dict() for call in calls]})
    for call in calls:
        command = json.loads(call.function.arguments)["command"]
        output = subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
        messages.append({"role": "tool", "tool_call_id": call.id, "content": output})
