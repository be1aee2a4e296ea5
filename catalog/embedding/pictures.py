"""A picture file as a model should see it."""

from PIL import Image, ImageOps, UnidentifiedImageError

LARGEST_SIDE = 1024  # more than any usual model looks at


class Unreadable(Exception):
    pass


def load_picture(path: str) -> Image.Image:
    """Upright, on white, and square, so that a model's centre crop does not cut off a tall garment."""
    try:
        with Image.open(path) as file:
            file.draft(None, (LARGEST_SIDE, LARGEST_SIDE))
            picture = ImageOps.exif_transpose(file)
        if picture.mode.startswith("I;16"):  # converting would clip nearly all of it to white
            picture = picture.convert("I").point(lambda level: level / 256)
        picture = picture.convert("RGBA")
    except UnidentifiedImageError as error:
        raise Unreadable(f"{path} is not a picture in a format that Pillow reads") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise Unreadable(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    picture.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    side = max(picture.size)
    square = Image.new("RGB", (side, side), "white")
    square.paste(picture, ((side - picture.width) // 2, (side - picture.height) // 2), picture)
    return square
