"""The SavedModel sees the pixels that the commands see, or refuses the file."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf

from gqa.network.decoding import decode_pictures
from gqa.photographs.pictures import PICTURE_SIZE, read_pixels
from tests.gqa.picture_forms import FORMS, REFUSED, XMP, encoded, exif, scene

served = tf.function(decode_pictures, [tf.TensorSpec([None], tf.string)])


@pytest.fixture
def opened(tmp_path):
    def pixels(data):
        (tmp_path / "picture").write_bytes(data)
        return read_pixels(tmp_path / "picture").astype(float)

    return pixels


@pytest.mark.parametrize("name", FORMS)
def test_a_picture_is_read_as_it_is_shown_or_refused(name, opened):
    data, shown = FORMS[name]
    expected = shown.convert("RGB").resize((PICTURE_SIZE, PICTURE_SIZE))
    assert abs(opened(data) - np.asarray(expected)).mean() < 2
    if name in REFUSED:
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"Image\] \[1\]"):
            served([FORMS["RGB PNG"][0], data])
    else:
        # A picture of one bit has edges everywhere, which resizing rounds otherwise.
        limit = 2 if name == "1 PNG" else 0.5
        assert abs(served([data])[0].numpy() - opened(data)).mean() < limit


@pytest.mark.parametrize(
    "data", [b"", b"GIF89a", FORMS["CMYK"][0][:500], b"BM", b"text"], ids=len
)
def test_what_is_no_picture_is_refused(data):
    with pytest.raises(tf.errors.InvalidArgumentError):
        served([data])


def test_random_metadata_turns_both_alike_or_is_refused(opened):
    random, num_turned = np.random.default_rng(0), 0
    upright = opened(encoded(scene(), "PNG"))
    for _ in range(100):
        entries = [
            (tag, random.integers(14), random.choice([1, 9]), random.integers(99))
            for tag in random.choice([271, 282, 296], random.integers(3), replace=False)
        ]
        if random.random() < 0.8:
            entries.append((274, random.choice([3, 4]), 1, random.integers(10)))
        data = exif(*sorted(entries), order=random.choice([*"<>"]), rest=bytes(30))
        data = data[: random.integers(20, 3 * len(data))]
        xmp = random.choice(["", XMP]).encode()
        data = encoded(scene(), random.choice(["JPEG", "PNG"]), exif=data, xmp=xmp)
        expected = opened(data)
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            assert abs(served([data])[0].numpy() - expected).mean() < 0.5, entries
            num_turned += abs(expected - upright).mean() > 10
    assert 30 < num_turned < 90
