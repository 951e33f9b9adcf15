import base64
import io
import random
import struct
import zlib

import pytest
from PIL import Image

from buddy import ImageBlock, Read, Toolkit, create_agent
from buddy.tools.files import media
from support.file_tools import png, put, read, refusal
from support.scripted import call


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


async def shown(ctx, data):
    result = await Read().call(ctx, str(put("picture", data)))
    [block] = [block for block in result.blocks if isinstance(block, ImageBlock)]
    image = Image.open(io.BytesIO(base64.b64decode(block.data)))
    assert block.media_type == image.get_format_mimetype()
    return image, result.text, len(block.data) * 3 // 4


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("RGBA", "png"),
        ("1", "png"),
        ("I;16", "png"),
        ("P", "gif"),
        ("CMYK", "jpeg"),
        ("RGB", "webp"),
    ],
)
async def test_too_many_pixels_are_scaled_down(ctx, mode, kind):
    image, text, _ = await shown(ctx, saved(Image.new(mode, (9_000, 90)), kind))
    assert image.size == (2_000, 20) and "Scaled down from 9000x90" in text


async def test_too_many_bytes_are_scaled_down(ctx, monkeypatch):
    monkeypatch.setattr(media, "MAX_IMAGE_BYTES", 20_000)
    noise = Image.frombytes("RGBA", (400, 400), random.Random(1).randbytes(640_000))
    image, text, size = await shown(ctx, saved(noise, "png"))
    assert size <= 20_000 and f"to {image.width}x{image.height}" in text


async def test_a_photo_stays_upright(ctx):
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    image, _, _ = await shown(ctx, saved(Image.new("RGB", (4_000, 100)), "jpeg", exif=exif))
    assert image.size == (50, 2_000)


@pytest.mark.parametrize("side", [11_000, 100_000])
async def test_a_decompression_bomb_is_refused_by_its_header(ctx, side):
    small = saved(Image.new("1", (1, 1)), "png")
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    bomb = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    assert "over 110,000,000 pixels" in await refusal(read(ctx, put("bomb.png", bomb)))


async def test_a_damaged_image_never_reaches_the_provider(ctx):
    data = saved(Image.effect_noise((100, 100), 50), "png")
    assert "damaged" in await refusal(read(ctx, put("half.png", data[: len(data) // 2])))


async def test_attachments_and_a_users_tools_are_scaled_down_too(model):
    def screenshot() -> ImageBlock:
        """Show the screen."""
        return ImageBlock(png(9, 9_000))

    model.script(call("screenshot"), "Done.")
    async with create_agent(toolkit=Toolkit([screenshot]), permission_mode="bypass") as agent:
        await agent.reply("Look.", images=[ImageBlock(png(9_000, 9))])
    sent = str(model.requests[-1])
    assert png(2_000, 2) in sent and png(2, 2_000) in sent and sent.count("Scaled down") == 2
