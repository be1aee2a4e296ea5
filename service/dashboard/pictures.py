"""Thumbnails of pictures on the service's own disk.

Anyone who can write an item can set its `image_path` to any file. So a file is shown only if it is under
DATA/pictures, or if the item also holds its SHA-256, which shows that the writer already had the file.
"""

import asyncio
import hashlib
import io
from concurrent.futures import ThreadPoolExecutor
from hmac import compare_digest
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Response
lazy from PIL import Image, ImageOps

from evenrank.catalog.attributes import attribute_name
from evenrank.errors import UnknownItem
from evenrank.service.http.errors import Refusal
from evenrank.service.http.routing import CurrentWorker

router = APIRouter(prefix="/catalog", tags=["Catalog"])
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
MAX_BYTES, MAX_PIXELS = 64 << 20, 50_000_000
_thread = ThreadPoolExecutor(1, "pictures")  # a page of large pictures must not take every core


@router.get("/picture", response_class=Response, responses={200: {"content": {"image/webp": {}}}})
async def item_picture(
    worker: CurrentWorker,
    id: str,
    side: Annotated[int, Query(ge=16, le=1024, description="The longest side, in pixels.")] = 320,
) -> Response:
    """A thumbnail of the item's `image_path`, if that matches its `image_sha256` or is under DATA/pictures."""
    item = await worker.using_catalog(worker.engine.catalog.item, id)
    if item is None:
        raise UnknownItem(id)
    attributes = {attribute_name(name): str(value) for name, value in item.attributes.items()}
    path, digest = attributes.get("image_path", ""), attributes.get("image_sha256", "")
    folder = worker.folder.path / "pictures"
    picture = await asyncio.wrap_future(_thread.submit(_picture, folder, path, digest, side))
    if picture is None:  # the same answer for every cause, so callers cannot learn which files exist
        raise Refusal(
            404,
            "this item's image_path is no picture that matches its image_sha256 or is under DATA/pictures",
        )
    headers = {"Cache-Control": "private, max-age=300", "Vary": "Authorization"}
    return Response(picture, media_type="image/webp", headers=headers)


def _picture(folder: Path, path: str, digest: str, side: int) -> bytes | None:
    try:
        file = (folder / path).resolve()
        trusted = file.is_relative_to(folder.resolve())
        size = file.stat().st_size if (trusted or digest) and file.is_file() else 0
        if not 0 < size <= MAX_BYTES:
            return None
        with file.open("rb") as opened:
            content = opened.read(size)
    except OSError, ValueError, RuntimeError:  # RuntimeError is a loop of symbolic links
        return None
    proven = compare_digest(hashlib.sha256(content).hexdigest().encode(), digest.lower().encode())
    return _thumbnail(content, side) if trusted or proven else None


def _thumbnail(content: bytes, side: int) -> bytes | None:
    """Encodes the pixels again, which drops metadata and anything appended to the file."""
    try:
        with Image.open(io.BytesIO(content), formats=FORMATS) as file:
            file.draft(None, (side, side))
            if file.width * file.height > MAX_PIXELS:
                return None
            picture = ImageOps.exif_transpose(file).convert("RGBA")
    except Exception:  # Pillow's decoders raise many kinds for a damaged file
        return None
    picture.thumbnail((side, side))
    picture.info.clear()
    picture.save(out := io.BytesIO(), "WEBP", quality=88, method=1)
    return out.getvalue()
