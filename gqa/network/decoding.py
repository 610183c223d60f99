r"""Decodes a picture's bytes in TensorFlow as `open_picture` does, or refuses them.

TensorFlow's decoders ignore metadata and misread some forms, so a file's header is
inspected first. In the patterns, `\C` is any byte.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from gqa.photographs.pictures import PICTURE_SIZE

# Both go up to the number of bits.
_BMP, _PNG = r"BM\C{12}[(48l|]\0{3}\C{10}", r"\CPNG\C{20}"
_ALPHA_BMP = r"BM\C{12}[8l|]\0{3}\C{10} \0\x03\0{3}\C{20}\0\0\C\0\0\C\0\0\C\0{6}\C"
_STILL_WEBP = r"RIFF\C{4}WEBPVP8([ L]|X\C{4}[\0\x10 0])"
_COLOUR_KEY, _GIF_FRAME = r"\C*\0\0\C\CtRNS", r"\C*!\C\x04"
_MISREAD = (
    rf"{_PNG}(\x10|[\x02\x04]\0){_COLOUR_KEY}",
    rf"{_PNG}\C*(Raw profile type exif\0|adobe\.xmp\0\x01)",  # Encoded metadata.
    rf"GIF{_GIF_FRAME}[\x01\x03\x05\x07\x09\x0b\x0d\x0f]\C{{3}}\0[,!]",  # Transparent.
    rf"GIF(({_GIF_FRAME}\C{{4}}\0[,!]){{2}}|\C*\0;,$)",  # The first frame is partial.
)
_REFUSAL = "cannot be decoded here. Send it as an upright RGB JPEG or PNG."
_XMP = r'(xap/1\.0/|adobe\.xmp)\0\C*?tiff:Orientation(="|>)'
# The size of a value of each of EXIF's types.
_TYPE_BYTES = np.array([0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0])
_START_OF_SCAN, _TIFF_MARK, _ORIENTATION_TAG, _SHORT, _LONG = 0xFFDA, 42, 274, 3, 4


def decode_pictures(files: tf.Tensor, size: int = PICTURE_SIZE) -> tf.Tensor:
    """Turns the bytes of picture files into a backbone's input."""
    pixels = tf.TensorSpec((size, size, 3))
    rows = files, tf.range(tf.size(files))
    return tf.map_fn(lambda row: _decode(size, *row), rows, fn_output_signature=pixels)


def _decode(size: int, file: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
    def decoder(channels: int) -> Any:
        return lambda: tf.io.decode_image(file, channels, expand_animations=False)

    def has(*patterns: str) -> tf.Tensor:
        return tf.strings.regex_full_match(header, rf"({'|'.join(patterns)})\C*")

    is_jpeg = tf.io.is_jpeg(file)
    header = tf.cond(is_jpeg, lambda: _jpeg_header(file), lambda: _header(file))
    # Four channels would be inverted, unless Adobe's segment is there.
    is_sound = is_jpeg & (~has(r"\C*\0\x14\x08\C{4}\x04") | has(r"\C*\0\x0eAdobe"))
    forms = [
        (is_sound, lambda: tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE")),
        (has(rf"{_PNG}\x10\0"), lambda: _deep_grey(file)),
        (has(_PNG + _COLOUR_KEY), decoder(4)),
        (has(rf"{_BMP}\x08\0{{5}}"), lambda: _palette_bmp(file)),
        (has(rf"{_BMP}[\x18 ]\0{{5}}"), decoder(3)),
        (has(_PNG, "GIF", _ALPHA_BMP, _STILL_WEBP), decoder(0)),
    ]
    orientation = _orientation(header, is_jpeg)
    is_known = tf.reduce_any([fits for fits, _ in forms]) & ~has(*_MISREAD)
    check = tf.Assert(is_known & (orientation >= 0), ["Image", row, _REFUSAL])
    with tf.control_dependencies([check]):
        stored = tf.cast(tf.case(forms), tf.float32)
    # There may be 1 to 4 channels: grey or RGB, and then perhaps the opacity.
    count = tf.shape(stored)[-1]
    colours = tf.gather(stored, tf.range(3) * tf.cast(count > 2, tf.int32), axis=-1)
    opacity = tf.where(count % 2 == 0, stored[..., -1:] / 255, 1.0)
    pixels = tf.ensure_shape(colours * opacity + 255 * (1 - opacity), (None, None, 3))
    pixels = tf.image.resize(pixels, [size, size], "bicubic", antialias=True)
    return _upright(tf.round(tf.clip_by_value(pixels, 0, 255)), orientation)


def _deep_grey(file: tf.Tensor) -> tf.Tensor:
    """Scales a 16-bit PNG to bytes, whichever of its bits are in use."""
    values = tf.cast(tf.io.decode_png(file, 1, tf.uint16), tf.float32)
    whites = tf.constant([2.0**bits - 1 for bits in range(8, 17, 2)])
    white = tf.reduce_min(whites[whites >= tf.reduce_max(values)])
    return tf.cast(tf.round(values * 255 / white), tf.uint8)


def _palette_bmp(file: tf.Tensor) -> tf.Tensor:
    data = _bytes(file)
    palette = tf.cast(tf.reshape(data[14 + data[14] :][:1024], (256, 4)), tf.uint8)
    places = tf.cast(tf.io.decode_bmp(file)[..., 0], tf.int32)
    return tf.gather(palette[:, 2::-1], places)


def _jpeg_header(file: tf.Tensor) -> tf.Tensor:
    """Returns the segments before the scan. Later ones may be another picture's."""
    data, end = _bytes(file), tf.strings.length(file)

    def skip(at: Any) -> list[Any]:
        # Padding and stray bytes may stand between segments.
        is_segment = (data[at] == 0xFF) & (data[at + 1] % 0xFF > 0)
        at += tf.where(is_segment, 2 + 256 * data[at + 2] + data[at + 3], 1)
        return [tf.minimum(at, end)]

    def goes_on(at: Any) -> Any:
        return (at < end) & (256 * data[at] + data[at + 1] != _START_OF_SCAN)

    return tf.strings.substr(file, 0, tf.while_loop(goes_on, skip, [2])[0])


def _header(file: tf.Tensor) -> tf.Tensor:
    """Returns a GIF up to its first frame of full size, and other files whole."""
    frame = ",\0\0\0\0" + tf.strings.substr(file + " " * 10, 6, 4)
    start = tf.strings.split(file + frame, frame, 1)[0] + ","
    return tf.where(tf.strings.regex_full_match(file, r"GIF\C*"), start, file)


def _orientation(header: tf.Tensor, is_jpeg: tf.Tensor) -> tf.Tensor:
    """Returns EXIF's or else XMP's, as Pillow reads them, or -1 if that is unclear."""
    exif = _after(header, r"(Exif\0\0|\0\C{3}eXIf)(Exif\0\0)*")
    start = tf.strings.length(header) - tf.strings.length(exif)
    # Its length stands before its name. A JPEG's counts those 8 bytes too.
    length = _bytes(tf.strings.substr(header, start - tf.where(is_jpeg, 8, 6), 2))
    size = tf.cast(256 * length[0] + length[1] - tf.where(is_jpeg, 8, 0), tf.int64)
    data = tf.cast(_bytes(tf.strings.substr(exif, 0, 2**16)), tf.int64)

    def number(places: Any, width: int) -> tf.Tensor:
        places = tf.expand_dims(tf.cast(places, tf.int64), -1) + np.arange(width)
        digits = tf.gather(data, tf.minimum(places, tf.size(data, tf.int64) - 1))
        digits = tf.where(data[0] == ord("M"), digits[..., ::-1], digits)
        return tf.reduce_sum(digits * 256 ** np.arange(width), -1)

    entries = number(4, 4) + 2 + 12 * tf.range(number(number(4, 4), 2))
    kinds, counts = number(entries + 2, 2), number(entries + 4, 4)
    sizes = counts * tf.gather(_TYPE_BYTES, tf.minimum(kinds, len(_TYPE_BYTES) - 1))
    ends = tf.where(sizes > 4, number(entries + 8, 4) + sizes, entries + 12)
    # Whether Pillow reads on after an entry that reaches beyond the end varies.
    is_clear = (tf.cumsum(tf.cast(ends > size, tf.int32)) == 0) & (counts == 1)
    is_clear &= (kinds == _SHORT) | (kinds == _LONG)
    values = tf.where(kinds == _SHORT, number(entries + 8, 2), number(entries + 8, 4))
    found = tf.where(is_clear, values, -1)[number(entries, 2) == _ORIENTATION_TAG]
    xmp = _bytes(tf.strings.substr(_after(header, _XMP) + "1", 0, 1))[:1] - ord("0")
    first = tf.concat([found, tf.cast(xmp, tf.int64)], 0)[0]
    return tf.where((number(2, 2) == _TIFF_MARK) | (exif == ""), first, 1)


def _after(data: tf.Tensor, pattern: str) -> tf.Tensor:
    """Returns what follows the first match, which is nothing if there is none."""
    return tf.strings.regex_replace(data, rf"^(\C*?{pattern}|\C*)", "", False)


def _bytes(data: tf.Tensor) -> tf.Tensor:
    """Returns the bytes as integers, followed by enough zeros to read a palette."""
    return tf.cast(tf.io.decode_raw(data + "\0" * 1024, tf.uint8), tf.int32)


def _upright(square: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def is_among(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == list(values))

    square = tf.where(is_among(5, 6, 7, 8), tf.transpose(square, (1, 0, 2)), square)
    square = tf.where(is_among(2, 3, 6, 7), square[:, ::-1], square)
    return tf.where(is_among(3, 4, 7, 8), square[::-1], square)
