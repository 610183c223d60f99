"""From a folder of generated pictures to an answer, with tiny random networks."""

import contextlib
import csv
import io
import json
import shutil
import sqlite3

import numpy as np
import pytest
from PIL import Image, ImageOps

from gqa.asking import draw_attention
from gqa.command.main import main
from gqa.features import open_features
from gqa.features.names import PictureNames
from gqa.photographs.backbone import PICTURE_SIZE, Backbone
from gqa.photographs.pictures import as_pixels, find_pictures, open_picture
from tests.pretrained.conftest import tiny_bert  # noqa: F401

safetensors = pytest.importorskip("safetensors.numpy")

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 40), "blue": (30, 40, 220)}
ORIENTATION = 0x0112


def make_backbone(folder, seed=0):
    """A DINOv2 of one layer, with 4 x 4 patches of width 8."""
    shapes = {
        "embeddings.cls_token": (1, 1, 8),
        "embeddings.position_embeddings": (1, 26, 8),
    }
    block = "encoder.layer.0"
    for name, shape in {
        "embeddings.patch_embeddings.projection": (8, 3, 56, 56),
        **{
            f"{block}.attention.attention.{n}": (8, 8)
            for n in ("query", "key", "value")
        },
        f"{block}.attention.output.dense": (8, 8),
        f"{block}.mlp.fc1": (16, 8),
        f"{block}.mlp.fc2": (8, 16),
        **dict.fromkeys([f"{block}.norm1", f"{block}.norm2", "layernorm"], (8,)),
    }.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(seed)
    folder.mkdir()
    weights = {k: random.normal(size=v).astype("float32") for k, v in shapes.items()}
    safetensors.save_file(weights, folder / "model.safetensors")
    config = {"model_type": "dinov2", "hidden_act": "gelu", "layer_norm_eps": 1e-6}
    config |= {"hidden_size": 8, "num_attention_heads": 2}
    config |= {"patch_size": 56, "num_hidden_layers": 1}
    (folder / "config.json").write_text(json.dumps(config))
    colours = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(colours))
    return folder


def scene():
    """No turn or flip leaves it the same."""
    y, x = np.mgrid[:60, :90]
    return Image.fromarray(np.dstack([x * 2, y * 4, x + y]).astype("uint8"))


def encoded(picture, kind, **options):
    stream = io.BytesIO()
    picture.save(stream, kind, **options)
    return stream.getvalue()


def saved_forms():
    """The bytes of each file, and the picture that it shows."""
    picture, grey = scene(), scene().convert("L")
    forms = {
        "cmyk": (encoded(picture.convert("CMYK"), "JPEG"), picture),
        "grey": (encoded(grey, "JPEG"), grey),
        "16 bits": (
            encoded(Image.fromarray(np.asarray(grey, "uint16") * 257), "PNG"),
            grey,
        ),
    }
    twelve_bits = Image.fromarray(np.asarray(grey, "uint16") * 16)
    forms["12 bits"] = encoded(twelve_bits, "PNG"), grey
    white = Image.new("RGB", picture.size, "white")
    for mode in ("RGBA", "LA"):
        clear = picture.convert(mode)
        clear.putalpha(0)
        forms[mode] = encoded(clear, "PNG"), white
    palette = Image.new("P", picture.size)
    forms["palette"] = encoded(palette, "PNG", transparency=0), white
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ORIENTATION], exif.endian = orientation, "<>"[orientation % 2]
        data = encoded(picture, "JPEG", exif=exif)
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        forms[f"turned {orientation}"] = data, upright
    return forms


@pytest.fixture(scope="module")
def project(tmp_path_factory, tiny_bert):  # noqa: F811
    folder = tmp_path_factory.mktemp("photographs")
    (folder / "photos").mkdir()
    rows, random = [], np.random.default_rng(0)
    for number in range(30):
        name, colour = list(COLOURS.items())[number % 3]
        pixels = (colour + random.integers(-20, 20, (40, 50, 3))).astype("uint8")
        Image.fromarray(pixels).save(folder / f"photos/{number}.JPG")
        for text in ("What colour is it?", "Name the colour"):
            rows.append([f"{number}.JPG", text, name.title(), f"colour {number}"])
        pet = ["cat", "dog", "fish", "bird"][number % 4]
        rows.append([f"{number}.JPG", f"Say {pet} now", pet, ""])
    with (folder / "table.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([["image", "question", "answer", "group"], *rows])
    make_backbone(folder / "backbone")
    for step in (
        "extract {0}/photos --out {0}/features --backbone {0}/backbone",
        "prepare {0}/table.csv --out {0}/data.h5",
        "train {0}/data.h5 --features {0}/features --out {0}/run --epochs 2 "
        "--method baseline --steps-per-epoch 60 --width 16 --batch-size 32 "
        "--learning-rate 0.03 --encoder {1}",
    ):
        assert main([word.format(folder, tiny_bert) for word in step.split()]) == 0
    return folder


def test_pictures_are_read_as_they_are_shown_by_the_export_too(tmp_path):
    import tensorflow as tf

    from gqa.network.decoding import decode_pictures

    forms = saved_forms()
    served = decode_pictures(tf.constant([data for data, _ in forms.values()])).numpy()
    for (name, (data, shown)), decoded in zip(forms.items(), served, strict=True):
        (tmp_path / "picture").write_bytes(data)
        expected = as_pixels(shown.convert("RGB"), PICTURE_SIZE).astype(float)
        opened = as_pixels(open_picture(tmp_path / "picture"), PICTURE_SIZE)
        assert abs(opened - expected).mean() < 2, name
        assert abs(decoded - expected).mean() < 2, name


@pytest.mark.parametrize(
    ("low", "high", "kind"),
    [
        (0, 1, "float32"),
        (-1000, 3000, "float32"),
        (0, 1023, "uint16"),
        (0, 255, "int32"),
    ],
)
def test_a_deep_tiff_is_scaled_by_its_range(tmp_path, low, high, kind):
    ramp = np.linspace(low, high, 256).astype(kind)
    Image.fromarray(ramp[None]).save(tmp_path / "a.tif")
    found = np.asarray(open_picture(tmp_path / "a.tif"))[0, :, 0]
    np.testing.assert_allclose(found, np.arange(256), atol=1)


def test_linked_folders_are_searched_unless_they_lead_back(tmp_path):
    for name in ("photos", "elsewhere"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.jpg").touch()
    (tmp_path / "photos/train").symlink_to("../elsewhere")
    (tmp_path / "photos/up").symlink_to("..")
    (tmp_path / "elsewhere/back").symlink_to("../photos")
    assert list(find_pictures(tmp_path / "photos")) == ["a.jpg", "train/a.jpg"]


def test_a_phones_heif_picture_is_read(tmp_path):
    pytest.importorskip("pillow_heif").from_pillow(scene()).save(tmp_path / "a.HEIC")
    found = np.asarray(open_picture(tmp_path / "a.HEIC"), float)
    assert abs(found - np.asarray(scene())).mean() < 3


def test_a_picture_goes_by_any_name_that_fits_it_alone():
    coco = "val/COCO_val2014_000000000009.jpg"
    names = PictureNames(["a.JPG", "cats/1.png", "dogs/1.png", "dogs/2.png", coco])
    for name in ("a", "a.jpg", "photos\\a.JPG"):
        assert names.fitting(name) == ["a.JPG"]
    assert names.fitting("9") == [coco]
    assert "cats/1" in names and "2.png" in names
    assert "1.png" not in names and "cats/2.png" not in names
    assert PictureNames(["a.jpg", "sub/a.jpg"]).fitting("a") == ["a.jpg"]
    assert "a" not in PictureNames(["a.jpg", "a.png"])


def test_extract_resumes_and_names_a_damaged_file(gqa, project, tmp_path):
    photos = shutil.copytree(project / "photos", tmp_path / "photos")
    store = shutil.copy(project / "features", tmp_path / "features")
    assert "30 were there" in gqa.succeeds("extract", photos, "--out", store).out
    (photos / "0.JPG").write_bytes((photos / "0.JPG").read_bytes()[:700])
    (photos / "._1.JPG").write_bytes(b"macOS")
    scene().save(photos / "1.JPG")
    scene().save(photos / "new.png")
    outcome = gqa.succeeds("extract", photos, "--out", store)
    assert "0.JPG cannot be read" in outcome.err and "._1" not in outcome.err
    assert "Wrote 2 pictures" in outcome.out and "28 were there" in outcome.out
    assert "replaced 1 that had changed, such as 1.JPG" in outcome.out
    with open_features(store) as features:
        assert len(features.images) == 30 and "0" not in features.images
        grid = Backbone.recorded(features.backbone).grid(photos / "1.JPG")
        np.testing.assert_allclose(features.read(["1"], 16)[0], grid, atol=0.01)
        assert features.boxes("1")[1].tolist() == [0.25, 0, 0.5, 0.25]
        with pytest.raises(ValueError, match="no features for 1 of the 2"):
            features.check(["0", "2"])


def test_another_folders_picture_never_replaces_its_namesake(gqa, project, tmp_path):
    photos = shutil.copytree(project / "photos", tmp_path / "day2")
    store = shutil.copy(project / "features", tmp_path / "features")
    scene().save(photos / "1.JPG")
    error = gqa.fails("extract", photos, "--out", store)
    assert "1.JPG" in error and str(project / "photos") in error
    assert store.read_bytes() == (project / "features").read_bytes()

    shutil.copy(project / "photos/1.JPG", photos)
    gqa.succeeds("extract", photos, "--out", store)
    moved = photos.rename(tmp_path / "moved")
    scene().save(moved / "1.JPG")
    assert "replaced 1" in gqa.succeeds("extract", moved, "--out", store).out


def test_colour_columns_follow_the_backbones_and_can_be_left_out(
    gqa, project, tmp_path
):
    photos, store = tmp_path / "photos", tmp_path / "plain"
    photos.mkdir()
    picture = Image.new("RGB", (224, 224), "red")
    picture.paste("blue", (56, 0, 112, 56))
    picture.save(photos / "a.png")
    words = "extract", photos, "--out", store
    gqa.succeeds(*words, "--backbone", project / "backbone", "--no-colours")
    # A store from before folders were recorded.
    with contextlib.closing(sqlite3.connect(store)) as file:
        file.execute("DROP TABLE sources")
    picture.save(photos / "b.png")
    gqa.succeeds(*words)
    with open_features(store) as features:
        [plain] = features.read(["b"], 16)
        again = Backbone.recorded(features.backbone).grid(photos / "b.png")
    np.testing.assert_allclose(again, plain, atol=0.01)
    grid = Backbone(str(project / "backbone"), colours=True).grid(photos / "b.png")
    np.testing.assert_allclose(grid[:, :8], plain, atol=0.01)
    red, blue = 48, 3
    assert grid[:, 8:].argmax(axis=1).tolist() == [red, blue, *[red] * 14]

    files = "--questions", project / "table.csv", "--out", tmp_path / "out.json"
    error = gqa.fails("predict", project / "run", "--features", store, *files)
    assert "without colour columns" in error and "with colour columns" in error


def test_another_backbone_is_refused(gqa, project, tmp_path):
    other, store = make_backbone(tmp_path / "other", seed=1), tmp_path / "features"
    shutil.copy(project / "features", store)
    words = "extract", project / "photos", "--out", store, "--backbone", other
    assert "was made with" in gqa.fails(*words)
    gqa.succeeds(*words, "--overwrite")
    files = "--questions", project / "table.csv", "--out", tmp_path / "out.json"
    error = gqa.fails("predict", project / "run", "--features", store, *files)
    assert "same network" in error
    (other / "config.json").write_text('{"model_type": "bert"}')
    assert "not supported" in gqa.fails(*words)
    (tmp_path / "notes").write_text("mine")
    assert "did not write it" in gqa.fails(*words[:3], tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_the_model_learns_to_look_and_predict_repeats_it(gqa, project, tmp_path):
    test = json.loads((project / "run/metrics.json").read_text())["test"]
    assert test["accuracy"] == test["agreement"] == 1
    table, out = project / "table.csv", tmp_path / "out.json"
    files = "--features", project / "features", "--questions", table, "--out", out
    gqa.succeeds("predict", project / "run", *files)
    assert gqa.scores("--questions", table, "--predictions", out)["accuracy"] == 100


def test_predict_reads_tables_by_its_flags_and_loses_no_row(gqa, project, tmp_path):
    first, second, out = tmp_path / "a.csv", tmp_path / "b.csv", tmp_path / "out.json"
    first.write_text("image,question\n0,Какой цвет?", "cp1251")
    second.write_text("image,question\n1,Какой цвет?", "cp1251")
    words = "predict", project / "run", "--features", project / "features", "--out", out
    words += "--encoding", "cp1251", "--questions"
    error = gqa.fails(*words, first, second)
    assert f"'1' stands for different questions in {first} and {second}" in error
    assert "Wrote 1 predictions" in gqa.succeeds(*words, first, first).out


def test_even_attention_is_pointed_out(project, tmp_path, recwarn):
    photo, drawn = project / "photos/0.JPG", tmp_path / "seen.png"
    draw_attention(photo, np.eye(4) / 4, drawn)
    assert not recwarn
    with pytest.warns(UserWarning, match="about evenly"):
        draw_attention(photo, np.full((4, 4), 1 / 16), drawn)


def test_ask_and_the_export_give_one_answer(gqa, project, tmp_path):
    import tensorflow as tf

    photo, drawn, text = tmp_path / "new.png", tmp_path / "seen.png", "NAME the colour!"
    Image.new("RGB", (300, 200), COLOURS["green"]).save(photo)
    words = "ask", project / "run", photo
    reply = json.loads(gqa.succeeds(*words, text, "--json", "--attention", drawn).out)
    assert reply["answer"] == "green" and len(reply["runners_up"]) == 4
    assert Image.open(drawn).size == (300, 200)
    model = tf.saved_model.load(str(project / "run/saved_model"))
    served = model.serve([text, ""], [photo.read_bytes()] * 2)
    assert served["answer"][0] == b"green"
    assert np.max(served["scores"][0]) == pytest.approx(reply["score"], abs=0.01)
    weights = np.ravel(reply["attention"])
    np.testing.assert_allclose(served["attention"][0], weights, atol=0.01)

    assert "no words" in gqa.fails(*words, " ?")
    assert "cannot be read" in gqa.fails(*words[:2], project / "table.csv", text)
    assert "Check the path" in gqa.fails(*words[:2], tmp_path / "absent.jpg", text)
    assert "also an input" in gqa.fails(*words, text, "--attention", photo)


def test_the_reader_finds_terms_and_mentioned_answers():
    from gqa.network.reading import Reader, learn_terms

    texts = np.array(["Is it RED or light-blue?", "is 猫吗", "猫 it", "?"], object)
    terms = learn_terms(texts)
    assert terms == ["^ is", "is", "it", "猫"]
    found, mentions = Reader(terms, ["red", "light blue", "no"], None).arrays(texts)
    assert [sorted(row[row > 0]) for row in found] == [[1, 2, 3], [1, 2, 4], [3, 4], []]
    assert mentions[0, :3, 0].tolist() == [2, 1, 0] and not mentions[1:].any()
