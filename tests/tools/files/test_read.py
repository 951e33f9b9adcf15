import base64
import io
import json
import os
import re
import tracemalloc
from pathlib import Path

import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from buddy.core.messages import ImageBlock
from buddy.core.text import MAX_RESULT_CHARS, sendable
from buddy.tools.files.read import Read
from support.file_tools import edit, put, read, refusal

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


@pytest.mark.parametrize(
    "content",
    [b"a\n\tb\n", b"a\n\tb", b"a\r\n\tb\r\n", b"a\r\tb\r", b"\xef\xbb\xbfa\r\n\tb\n"],
)
async def test_line_ends_and_a_bom_do_not_show(ctx, content):
    assert await read(ctx, put("f", content)) == "1→a\n2→\tb"


async def test_only_real_line_ends_start_a_line(ctx):
    assert await read(ctx, put("f", "a\u2028b\x0cc\n")) == "1→a\u2028b\x0cc"


async def test_a_page_says_how_to_get_the_rest(ctx):
    path = put("f", "".join(f"line {n}\n" for n in range(1, 11)))
    page = await read(ctx, path, offset=3, limit=2)
    assert page == "3→line 3\n4→line 4\n[Lines 3-4 of 10. Read on with offset=5.]"
    assert await read(ctx, path, offset=10, limit=1) == "10→line 10"
    assert await read(ctx, path, offset=0) == await read(ctx, path)
    assert "which has 10 lines" in await refusal(read(ctx, path, offset=11))


async def test_an_empty_file_says_so(ctx):
    assert await read(ctx, put("f")) == "[The file is empty.]"


@pytest.mark.parametrize("line", [b"x" * 150, b"\xe9" * 1999, b"\xe9" * 60_000])
@pytest.mark.parametrize("limit", [1, 2000])
async def test_a_page_is_never_long_enough_to_be_cut_on_its_way(ctx, line, limit):
    path = put("f", (line + b"\n") * (600_000 // len(line)))
    page = await read(ctx, path, limit=limit)
    assert len(sendable(page)) < MAX_RESULT_CHARS
    last_shown = int(re.findall(r"^(\d+)→", page, re.MULTILINE)[-1])
    assert f"offset={last_shown + 1}." in page


async def test_a_notebook_that_is_mostly_an_image_stays_readable(ctx):
    cells = [{"outputs": [{"image/png": "A" * 360_000}]}, {"source": ["print('last cell')"]}]
    page = await read(ctx, put("n.ipynb", json.dumps({"cells": cells}, indent=1)))
    assert "print('last cell')" in page and "[cut; 360,0" in page and len(page) < 3_000


@pytest.mark.parametrize("piece", [b"x" * 1000, b"x" * 999 + b"\n"], ids=["one line", "many"])
async def test_a_huge_file_is_read_in_little_memory(ctx, piece):
    path = put("f", piece * 20_000)
    tracemalloc.start()
    try:
        page = await read(ctx, path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert page.startswith("1→xxx") and peak < 2_000_000


async def test_a_file_too_large_to_edit_can_still_be_paged(ctx):
    path = put("log", "entry\n" * 5000)
    os.truncate(path, 60_000_000)
    assert await read(ctx, path, limit=1) == "1→entry\n[Lines 1-1. Read on with offset=2.]"
    assert "over 50 MB" in await refusal(edit(ctx, path, "entry", "x"))


async def test_bytes_that_are_not_utf8_are_spelled_and_the_remedy_is_named(ctx):
    path = put("f", b"ok\ncaf\xe9\n")
    assert "2→caf\\xe9\n[The file is not UTF-8" in await read(ctx, path)
    assert "`encoding`" in await read(ctx, path, limit=1)
    assert await read(ctx, path, encoding="Latin-1") == "1→ok\n2→café"


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32-be"])
async def test_wide_text_is_read_once_its_encoding_is_given(ctx, codec):
    path = put("f", "\ufeffa\r\n测\r\n".encode(codec))
    assert "`encoding`, such as utf-16" in await refusal(read(ctx, path))
    assert await read(ctx, path, encoding=codec[:6].upper()) == "1→a\n2→测"


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("klingon", "not a known"), ("base64", "not a known"), ("utf-16", "not valid utf-16")],
)
async def test_a_wrong_encoding_is_named(ctx, encoding, message):
    assert message in await refusal(read(ctx, put("f", "odd"), encoding=encoding))


async def test_what_is_not_a_text_file_gets_a_quick_message(ctx):
    os.mkfifo("pipe")
    Path("dangling").symlink_to("gone")
    Path("loop").symlink_to("loop")
    put("dir/program", b"\x7fELF\0\0")
    expected = {
        "dir": "is a folder",
        "pipe": "not a regular file",
        os.devnull: "not a regular file",
        "dir/program": "binary file of 6 bytes",
        "dir/program/x": "Not a directory",
        "dangling": "is a link to gone",
        "loop": "symbolic links",
        "a\0b": "no path can",
        "n" * 300: "too long",
    }
    for name, message in expected.items():
        assert message in await refusal(read(ctx, name))


async def test_a_missing_file_gets_a_near_name(ctx):
    put("docs/Guide.md")
    for name in ("docs/guide.md", "doc/Guide.md", "docs/Guide.md "):
        assert "Did you mean docs/Guide.md?" in await refusal(read(ctx, name))
    assert "Did you mean" not in await refusal(read(ctx, "docs/zzz"))


async def test_a_name_that_was_shown_with_a_spelled_byte_can_be_read(ctx):
    try:
        put(os.fsdecode(b"caf\xe9"), "found")
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    assert await read(ctx, r"caf\xe9") == "1→found"


async def test_an_image_is_known_by_its_content(ctx):
    chunk = await Read().call(ctx, str(put("misnamed.jpg", PNG)))
    assert chunk.blocks[-1] == ImageBlock(base64.b64encode(PNG).decode(), "image/png")
    assert await read(ctx, put("pointer.png", "GIF89a is a format")) == "1→GIF89a is a format"


def pdf(texts, password=None):
    def entries(**fields):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in fields.items()})

    writer = pypdf.PdfWriter()
    font = entries(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in texts:
        page, content = writer.add_blank_page(200, 200), DecodedStreamObject()
        content.set_data(f"BT /F1 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page.update(entries(Resources=entries(Font=entries(F1=font))))
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return put("doc.pdf", file.getvalue())


@pytest.mark.parametrize(
    ("pages", "expected"),
    [("", [1, 2, 3, 4]), ("2", [2]), ("2 - 3", [2, 3]), ("3-", [3, 4]), ("1, 4-99", [1, 4])],
)
async def test_a_pdf_gives_the_pages_asked_for(ctx, pages, expected):
    text = await read(ctx, pdf(f"text {n}" for n in range(1, 5)), pages=pages)
    assert text == "\n".join(f"--- Page {n} of 4 ---\ntext {n}" for n in expected)


def test_a_page_can_be_given_as_a_number():
    assert Read().declaration.validate({"file_path": "doc.pdf", "pages": 2})["pages"] == "2"


async def test_a_long_pdf_says_how_to_get_the_rest(ctx):
    assert (await read(ctx, pdf(["x"] * 25))).endswith('[Read on with pages="21-25".]')
    text = await read(ctx, pdf(["x" * 30_000] * 3))
    assert text.endswith('pages="2-3".]') and len(text) < MAX_RESULT_CHARS


@pytest.mark.parametrize("pages", ["0", "3", "2-1", "first", "1,,2"])
async def test_pages_that_do_not_fit_are_refused(ctx, pages):
    assert "PDF of 2 pages" in await refusal(read(ctx, pdf("ab"), pages=pages))


async def test_a_pdf_without_readable_text_says_why(ctx):
    assert "perhaps a scan" in await read(ctx, pdf([""]))
    assert "password" in await refusal(read(ctx, pdf("a", password="secret")))
    assert "damaged" in await refusal(read(ctx, put("bad.pdf", "%PDF-1.7\nnothing")))
