"""Read: a page of a text file or of a PDF, or an image."""

from typing import Annotated

from pydantic import Field

from buddy.core.access import ReadPath
from buddy.core.conversation import FileRead
from buddy.core.errors import ToolError
from buddy.host.threads import in_thread
from buddy.tools.base import Arguments, ToolBase, ToolChunk
from buddy.tools.context import ToolContext
from buddy.tools.files.media import read_media
from buddy.tools.files.paging import HEAD_BYTES, read_page
from buddy.tools.files.paths import explaining, locate, require_regular
from buddy.tools.files.read_record import remember
from buddy.tools.files.text import ENCODING_ADVICE, exact_encoding


class Read(ToolBase):
    name = "Read"
    is_read_only = True

    async def call(
        self,
        ctx: ToolContext,
        file_path: str,
        offset: Annotated[int, Field(ge=0)] = 1,
        limit: Annotated[int, Field(ge=1)] = 2000,
        encoding: str = "utf-8",
        pages: Annotated[str, Field(coerce_numbers_to_str=True)] = "",
    ) -> ToolChunk:
        """Read a text file as numbered lines, a PDF or an image.

        Args:
            offset: First line.
            pages: Of a PDF, such as 1-5.
        """
        path = locate(ctx, file_path)

        def read() -> tuple[ToolChunk, FileRead | None]:
            with explaining(ctx, path):
                size = require_regular(ctx, path).st_size
                with path.open("rb") as file:
                    head = file.read(HEAD_BYTES)
                if media := read_media(path, head, pages):
                    return media, None
                codec = exact_encoding(encoding or "utf-8", head)
                try:
                    return read_page(path, size, codec, offset or 1, limit)
                except UnicodeError:
                    raise ToolError(f"The file is not valid {codec}. {ENCODING_ADVICE}") from None

        result, record = await in_thread(read)
        if record:
            remember(ctx, record)
        return result

    def accesses(self, args: Arguments, ctx: ToolContext) -> list[ReadPath]:
        return [ReadPath(locate(ctx, args["file_path"]))]

    def subject(self, args: Arguments) -> str:
        return str(args["file_path"])
