"""Pictures of shapes in other sizes and on other backgrounds."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from nmn.asking.worlds import read_grid
from nmn.tasks import scenes
from nmn.tasks.drawings import redraw
from nmn.tasks.scenes import read_images

RANDOM = np.random.default_rng(0)
[SCENE] = scenes.render(
    scenes.draw_scenes(scenes.read_query("(is red red)"), 1, RANDOM), RANDOM
)
ON_WHITE = SCENE + (255 - SCENE.max(axis=-1, keepdims=True))


def test_a_picture_of_shapes_itself_is_not_changed():
    np.testing.assert_array_equal(redraw(SCENE), SCENE)


def test_a_picture_of_the_same_size_is_checked_too():
    with pytest.raises(ValueError, match="a colour other than red, green or blue"):
        redraw(SCENE.max(axis=-1, keepdims=True) * np.uint8([1, 1, 0]))


def test_the_real_pictures_pass_the_check(real_shapes):
    for image in read_images(real_shapes / "val.input.npy")[:40]:
        np.testing.assert_array_equal(redraw(image), image)


@pytest.mark.parametrize("size", [30, 64, 300])
@pytest.mark.parametrize(
    "pixels", [ON_WHITE, ON_WHITE // 2 + 20], ids=["white", "grey"]
)
def test_other_sizes_and_backgrounds(pixels, size):
    resized = Image.fromarray(pixels).resize((size, size), Image.Resampling.NEAREST)
    drawn = redraw(np.asarray(resized))
    assert np.mean((drawn > 110) != (SCENE > 110)) < np.mean(SCENE > 110) / 4


def drawing(tmp_path, shape, box, colour, background="white", size=(300, 300)):
    picture = Image.new("RGBA", size, background)
    getattr(ImageDraw.Draw(picture), shape)(box, colour)
    picture.save(tmp_path / "drawing.png")
    return read_grid(tmp_path / "drawing.png", None)[0]


def test_a_shape_is_moved_to_the_middle_of_its_cell(tmp_path):
    world = drawing(tmp_path, "rectangle", (105, 5, 135, 35), "green", (0, 0, 0, 0))
    cells = world.vectors[:, :300].reshape(9, 10, 10, 3)
    assert np.flatnonzero(cells.any(axis=(1, 2, 3))).tolist() == [1]
    assert (cells[1, 2:8, 2:8] == [0, 1, 0]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ellipse", (20, 20, 80, 80), "red", "yellow"), "background is coloured"),
        (("ellipse", (20, 20, 80, 80), "red", "white", (300, 200)), "300 by 200"),
        (("ellipse", (120, 20, 180, 80), "orange"), "row 1, column 2 holds a colour"),
        (("ellipse", (20, 20, 80, 80), "black"), "pale or grey"),
        (("ellipse", (70, 20, 130, 80), "red"), "inside the cell"),
        (("polygon", (50, 10, 90, 50, 50, 90, 10, 50), "red"), "other than one circle"),
    ],
)
def test_what_is_refused(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=f"drawing.png is not like .*{message}"):
        drawing(tmp_path, *arguments)
