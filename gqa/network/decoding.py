"""Decodes a picture's bytes in TensorFlow, as `gqa.photographs.pictures` does."""

import tensorflow as tf

from gqa.photographs.backbone import PICTURE_SIZE

# EXIF's orientation entry up to its value, in both byte orders.
_ORIENTATION_ENTRIES = b"\x01\x12\0\x03\0\0\0\x01\0", b"\x12\x01\x03\0\x01\0\0\0"
_HEADER_BYTES = 2**16
# A PNG's first chunk has its name at byte 12, and its depth and colour type at 24.
_DEEP_GREY_PNG = b"IHDR", b"\x10\0"


def decode_pictures(files: tf.Tensor) -> tf.Tensor:
    """JPEG, PNG, GIF or BMP files to a backbone's input."""
    pixels = tf.TensorSpec((PICTURE_SIZE, PICTURE_SIZE, 3))
    return tf.map_fn(_decode, files, fn_output_signature=pixels)


def _decode(file: tf.Tensor) -> tf.Tensor:
    # The padding lets a file that is too short reach the decoder, which says so.
    marks = tf.strings.substr(
        tf.strings.substr(file, 0, 26) + " " * 26, [12, 24], [4, 2]
    )
    stored = tf.cond(
        tf.reduce_all(marks == _DEEP_GREY_PNG),
        lambda: _deep_grey(file),
        lambda: tf.cast(tf.io.decode_image(file, expand_animations=False), tf.float32),
    )
    # There may be 1 to 4 channels: grey or RGB, and then perhaps the opacity.
    count = tf.shape(stored)[-1]
    colours = tf.gather(stored, tf.range(3) * tf.cast(count > 2, tf.int32), axis=-1)
    opacity = tf.where(count % 2 == 0, stored[..., -1:] / 255, 1.0)
    pixels = tf.ensure_shape(colours * opacity + 255 * (1 - opacity), (None, None, 3))
    size = PICTURE_SIZE, PICTURE_SIZE
    pixels = tf.image.resize(pixels, size, "bicubic", antialias=True)
    return _upright(tf.round(tf.clip_by_value(pixels, 0, 255)), _orientation(file))


def _deep_grey(file: tf.Tensor) -> tf.Tensor:
    """From 0 to 255, whichever of the 16 bits are in use."""
    values = tf.cast(tf.io.decode_png(file, 1, tf.uint16), tf.float32)
    whites = tf.constant([2.0**bits - 1 for bits in range(8, 17, 2)])
    return values * 255 / tf.reduce_min(whites[whites >= tf.reduce_max(values)])


def _orientation(file: tf.Tensor) -> tf.Tensor:
    """From 1 to 8. TensorFlow's decoders ignore EXIF, so the entry is searched for."""
    header = tf.io.decode_raw(file, tf.uint8, fixed_length=_HEADER_BYTES)
    values, matches = [], []
    for entry in _ORIENTATION_ENTRIES:
        windows = tf.signal.frame(header, len(entry) + 1, 1)[: _HEADER_BYTES - 16]
        matches.append(tf.reduce_all(windows[:, :-1] == list(entry), axis=1))
        values.append(tf.cast(windows[:, -1], tf.int32))
    # The picture's own entry comes before its thumbnail's.
    found = tf.boolean_mask(tf.stack(values, 1), tf.stack(matches, 1))
    return tf.concat([found, [1]], 0)[0]


def _upright(square: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def is_among(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == list(values))

    square = tf.where(is_among(5, 6, 7, 8), tf.transpose(square, (1, 0, 2)), square)
    square = tf.where(is_among(2, 3, 6, 7), square[:, ::-1], square)
    return tf.where(is_among(3, 4, 7, 8), square[::-1], square)
