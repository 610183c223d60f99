"""Finds and opens pictures as cameras, phones and scanners save them."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

_HEIF_SUFFIXES = {".heic", ".heif"}
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
    *_HEIF_SUFFIXES,
}
# A JPEG is decoded at a fraction of its size if that leaves this many pixels a side.
_ENOUGH_PIXELS = 1024
# Pillow refuses twice this many pixels. Its default refuses a 200-megapixel phone's.
Image.MAX_IMAGE_PIXELS = 2**27


def find_pictures(folder: Path) -> dict[str, Path]:
    """The pictures in a folder and below it, by their path within it."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Name the folder of the pictures.")
    found = {
        path.relative_to(folder).as_posix(): path
        for path in _files(folder, ())
        if path.suffix.lower() in SUFFIXES
    }
    if not found:
        raise ValueError(
            f"{folder} holds no pictures. Their names must end in one of "
            f"{', '.join(sorted(SUFFIXES))}."
        )
    return found


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Follows links to folders, except those that lead back up."""
    real = folder.resolve()
    if any(one.is_relative_to(real) for one in above):
        return
    if not os.access(folder, os.R_OK | os.X_OK):
        warnings.warn(f"Skipped: you may not read {folder}.", stacklevel=1)
        return
    # Hidden ones are such as the "._" twins from macOS, and folders of thumbnails.
    for path in sorted(folder.glob("[!.]*")):
        yield from _files(path, (*above, real)) if path.is_dir() else [path]


def open_picture(path: Path) -> Image.Image:
    """Upright, in 8-bit RGB, and on white where it is transparent."""
    try:
        if path.suffix.lower() in _HEIF_SUFFIXES:
            from pillow_heif import register_heif_opener

            register_heif_opener()
        # Pillow warns of odd metadata, which does the pixels no harm.
        with warnings.catch_warnings(action="ignore"), Image.open(path) as stored:
            stored.draft(None, (_ENOUGH_PIXELS, _ENOUGH_PIXELS))
            return _as_rgb(ImageOps.exif_transpose(stored))
    except ImportError:
        raise ValueError(
            f"{path} is a HEIF picture. Run `pip install pillow-heif`, or save it as "
            "JPEG."
        ) from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ValueError(
            f"{path} cannot be read: {error.strerror}. Check the path."
        ) from None
    # Pillow's decoders raise errors of many types on a damaged file.
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        if isinstance(error, Image.UnidentifiedImageError):
            cause = "it is empty, damaged or no picture"
        raise ValueError(f"{path} cannot be read: {cause}. Copy it again.") from None


def as_pixels(picture: Image.Image, size: int) -> np.ndarray:
    """Shape (size, size, 3). Stretched and not cropped, so that nothing is lost."""
    return np.asarray(picture.resize((size, size), Image.Resampling.BICUBIC))


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):
        picture = Image.fromarray(_as_bytes(np.asarray(picture)))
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
