"""The files that Read does not show as lines: images and PDFs."""

import base64
import logging
import re
from pathlib import Path

from buddy.core.errors import ToolError
from buddy.core.events import Summary
from buddy.core.messages import ImageBlock, TextBlock
from buddy.core.text import counted, cut_end
from buddy.tools.base import ToolChunk
from buddy.tools.files.text import MAX_PAGE_CHARS

MAX_IMAGE_BYTES = 3_750_000  # 5 MB once in base64, the lowest limit among providers
MAX_PDF_PAGES = 20

# By content, because providers refuse an image whose stated type is wrong.
_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.{0,7}[\x00-\x08\x80-\xff]",
    "image/webp": rb"RIFF....WEBP",
}


def image_type(head: bytes) -> str | None:
    matches = (kind for kind, mark in _IMAGE_SIGNATURES.items() if re.match(mark, head, re.DOTALL))
    return next(matches, None)


def read_media(path: Path, head: bytes, pages: str) -> ToolChunk | None:
    """Show an image or a PDF. Return None for any other kind of file."""
    if media_type := image_type(head):
        return _read_image(path, media_type)
    return _read_pdf(path, pages) if head.lstrip().startswith(b"%PDF-") else None


def _read_image(path: Path, media_type: str) -> ToolChunk:
    size = path.stat().st_size
    if size > MAX_IMAGE_BYTES:
        raise ToolError(
            f"The image has {size:,} bytes, and the limit is {MAX_IMAGE_BYTES:,}."
            " Make a smaller copy with a command, and Read that."
        )
    label = f"{media_type}, {size:,} bytes"
    image = ImageBlock(base64.b64encode(path.read_bytes()).decode(), media_type)
    return ToolChunk([TextBlock(f"{path.name}: {label}"), image], display=Summary(label))


def _read_pdf(path: Path, pages: str) -> ToolChunk:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # its warnings would land on the screen
    sections: list[str] = []
    room = MAX_PAGE_CHARS
    try:
        with path.open("rb") as file:
            document = pypdf.PdfReader(file).pages
            total = len(document)
            wanted = _page_numbers(pages, total)
            for number in wanted[:MAX_PDF_PAGES]:
                text = document[number - 1].extract_text().strip() or "[No text; perhaps a scan.]"
                section = cut_end(f"--- Page {number} of {total} ---\n{text}", MAX_PAGE_CHARS)
                room -= len(section)
                if room < 0:
                    break
                sections.append(section)
    except ToolError:
        raise
    except pypdf.errors.FileNotDecryptedError:
        raise ToolError("The PDF needs a password. Ask the user for an unlocked copy.") from None
    except Exception as error:  # a damaged file makes pypdf raise almost anything
        raise ToolError(f"The PDF cannot be read, and may be damaged: {error}") from None
    summary = Summary(f"{len(sections)} of {counted(total, 'page')}")
    if rest := wanted[len(sections) :]:
        sections.append(f'[Read on with pages="{rest[0]}-{rest[-1]}".]')
    return ToolChunk("\n".join(sections) or "[The PDF has no pages.]", display=summary)


def _page_numbers(pages: str, total: int) -> list[int]:
    if not pages.strip():
        return list(range(1, total + 1))
    numbers: set[int] = set()
    for part in pages.split(","):
        span = re.fullmatch(r"(\d{1,9})(?:([-–])(\d{1,9})?)?", "".join(part.split()))
        first = int(span[1]) if span else 0
        last = int(span[3] or total) if span and span[2] else first
        if not 1 <= first <= min(last, total):
            raise ToolError(
                f"pages={pages!r} does not fit this PDF of {counted(total, 'page')}."
                ' Give pages such as "3", "1-5" or "1,4-6".'
            )
        numbers.update(range(first, min(last, total) + 1))
    return sorted(numbers)
