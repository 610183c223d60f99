"""Finds and opens pictures as cameras, phones and scanners save them."""

import contextlib
import io
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from gqa.outputs import warn

# Stored features depend on it.
PICTURE_SIZE = 224
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".heic", ".heif"),
}
# A JPEG is decoded at a fraction of its size if that leaves this many pixels a side.
_ENOUGH_PIXELS = 1024
_JFIF = b"\xff\xe0\0\x10JFIF\0\1\1\1\0H\0H\0\0"
# Pillow refuses twice this many pixels. Its default refuses a 200-megapixel phone's.
Image.MAX_IMAGE_PIXELS = 2**27
# Its default refuses a PNG with a megabyte of metadata, as Photoshop writes them.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


def find_pictures(folder: Path) -> dict[str, Path]:
    """Finds the pictures in a folder and below it, by their path within it."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Name the folder of the pictures.")
    found = [path for path in _files(folder, ()) if path.suffix.lower() in SUFFIXES]
    if not found:
        raise ValueError(
            f"{folder} holds no pictures. Their names must end in one of "
            f"{', '.join(sorted(SUFFIXES))}."
        )
    return {path.relative_to(folder).as_posix(): path for path in found}


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Follows links to folders, except those that lead back up."""
    real = folder.resolve()
    if any(one.is_relative_to(real) for one in above):
        return
    if not os.access(folder, os.R_OK | os.X_OK):
        warn(f"Skipped: you may not read {folder}.")
        return
    # Hidden ones are such as the "._" twins from macOS, and folders of thumbnails.
    for path in sorted(folder.glob("[!.]*")):
        yield from _files(path, (*above, real)) if path.is_dir() else [path]


def open_picture(path: Path) -> Image.Image:
    """Opens it upright, in 8-bit RGB, and on white where it is transparent."""
    try:
        # Pillow warns of odd metadata, which does the pixels no harm.
        with (
            warnings.catch_warnings(action="ignore"),
            _open(path.read_bytes()) as stored,
        ):
            stored.draft(None, (_ENOUGH_PIXELS, _ENOUGH_PIXELS))
            stored.load()
            # It turns the pixels first, and may then fail to write the metadata back.
            with contextlib.suppress(Exception):
                ImageOps.exif_transpose(stored, in_place=True)
            return _as_rgb(stored)
    except ImportError:
        remedy = "Run `pip install pillow-heif`, or save it as JPEG."
        raise ValueError(f"{path} is a HEIF picture. {remedy}") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        cause, remedy = error.strerror, "Check the path."
    # Pillow's decoders raise errors of many types on a damaged file.
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        if isinstance(error, Image.UnidentifiedImageError):
            cause = "it is empty, damaged or no picture"
        remedy = "Copy it again."
    raise ValueError(f"{path} cannot be read: {cause}. {remedy}")


def _open(data: bytes) -> Image.Image:
    """Goes by the content, as uploads keep a picture under any suffix."""
    if re.match(rb"(?s).{4}ftyp(he..|m[is]f1)", data):
        from pillow_heif import register_heif_opener

        register_heif_opener()
    with contextlib.suppress(Image.UnidentifiedImageError):
        return Image.open(io.BytesIO(data))
    # Without a JFIF segment, Pillow needs a sound resolution in a JPEG's EXIF.
    return Image.open(io.BytesIO(data[:2] + _JFIF + data[2:]), formats=["JPEG"])


def read_pixels(path: Path, size: int = PICTURE_SIZE) -> np.ndarray:
    """Reads a backbone's input: stretched and not cropped, so that nothing is lost."""
    return np.asarray(open_picture(path).resize((size, size), Image.Resampling.BICUBIC))


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):
        stored = np.asarray(picture)
        is_clear = stored == picture.info.get("transparency", np.nan)
        picture = Image.fromarray(np.where(is_clear, 255, _as_bytes(stored)))
    if picture.mode.endswith(("A", "a")) or "transparency" in picture.info:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")


def _as_bytes(stored: np.ndarray) -> np.ndarray:
    """Scales deep grey values by their range, which Pillow would cut off at 255."""
    values = np.nan_to_num(stored.astype("float32"), posinf=0, neginf=0)
    values -= min(values.min(), 0)
    white = max(float(values.max()), 1)
    if stored.dtype.kind != "f":
        # Sensors fill 10, 12 or 14 of the 16 bits, and files do not say how many.
        bits = max(int(white).bit_length(), 8)
        white = 2 ** (bits + bits % 2) - 1
    return np.round(values * (255 / white)).astype("uint8")
