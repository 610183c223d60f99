"""From a folder of generated pictures to an answer, with tiny random networks."""

import contextlib
import csv
import json
import shutil
import sqlite3
import unicodedata

import numpy as np
import pytest
from PIL import Image

import keras_constraints as kc
from gqa.command.ask import draw_attention
from gqa.command.main import main
from gqa.features import open_features
from gqa.features.names import PictureNames
from gqa.features.store import BackboneId
from gqa.photographs.backbone import Backbone
from gqa.photographs.pictures import find_pictures, open_picture
from gqa.preparation.prepared import read_prepared
from gqa.vocabulary import read_vocabulary
from tests.gqa.picture_forms import FORMS, REFUSED, scene
from tests.pretrained.conftest import tiny_bert  # noqa: F401

safetensors = pytest.importorskip("safetensors.numpy")

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 40), "blue": (30, 40, 220)}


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
        pet = ["cat", "dog", "écrevisse", "새"][number % 4]
        rows.append([f"{number}.JPG", f"Say {pet} now", pet, ""])
    with (folder / "table.csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([["image", "question", "answer", "group"], *rows])
    make_backbone(folder / "backbone")
    for step in (
        "extract {0}/photos --out {0}/features --backbone {0}/backbone",
        "prepare {0}/table.csv --out {0}/data.h5 --na-value NA",
        "train {0}/data.h5 --features {0}/features --out {0}/run --epochs 2 "
        "--method baseline --steps-per-epoch 60 --width 16 --batch-size 32 "
        "--learning-rate 0.03 --encoder {1}",
    ):
        assert main([word.format(folder, tiny_bert) for word in step.split()]) == 0
    return folder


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


@pytest.mark.parametrize("name", ["a.HEIC", "upload.jpg"])
def test_a_phones_heif_picture_is_read_under_any_name(tmp_path, monkeypatch, name):
    pytest.importorskip("pillow_heif").from_pillow(scene()).save(tmp_path / name)
    Image.init()
    monkeypatch.setattr(Image, "ID", [kind for kind in Image.ID if kind != "HEIF"])
    found = np.asarray(open_picture(tmp_path / name), float)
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


@pytest.mark.parametrize("name", ["day1/1.JPG", "1.png"])
def test_a_picture_that_is_gone_gives_way_to_its_namesake(gqa, project, tmp_path, name):
    photos = shutil.copytree(project / "photos", tmp_path / "photos")
    store = shutil.copy(project / "features", tmp_path / "features")
    gqa.succeeds("extract", photos, "--out", store)
    for gone in "1.JPG", "2.JPG":
        (photos / gone).unlink()
    (photos / "day1").mkdir()
    scene().save(photos / name)
    assert "such as 1.JPG" in gqa.succeeds("extract", photos, "--out", store).out
    with open_features(store) as features:
        grid = Backbone.recorded(features.backbone).grid(photos / name)
        np.testing.assert_allclose(features.read(["1"], 16)[0], grid, atol=0.01)
        assert "1.JPG" not in list(features.images) and "2.JPG" in features.images


def test_features_that_are_cut_short_are_refused(project, tmp_path):
    (tmp_path / "features").write_bytes((project / "features").read_bytes()[:-1000])
    with pytest.raises(ValueError, match=r"features: the file is cut short.*extract"):
        open_features(tmp_path / "features")


@pytest.mark.parametrize("name", ["0.JPG", "7.JPG"])
def test_a_changed_byte_is_noticed_and_extracted_again(gqa, project, tmp_path, name):
    with open_features(project / "features") as features:
        expected = features.read([name], 16)
    data = bytearray((project / "features").read_bytes())
    data[data.index(expected.astype("<f2").tobytes()[:200]) + 100] ^= 1
    store = tmp_path / "features"
    store.write_bytes(data)
    with (
        pytest.raises(ValueError, match=f"features of {name} are damaged"),
        open_features(store) as features,
    ):
        features.read([name], 16)
    assert "Wrote 1 " in gqa.succeeds("extract", project / "photos", "--out", store).out
    with open_features(store) as features:
        np.testing.assert_allclose(features.read([name], 16), expected, atol=0.01)


def test_an_edited_colour_mean_is_noticed(gqa, project, tmp_path):
    folder = shutil.copytree(project / "backbone", tmp_path / "backbone")
    record = Backbone(str(folder)).id
    colours = {"image_mean": [0.1] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(colours))
    with pytest.raises(ValueError, match="no longer the model"):
        Backbone.recorded(record)
    store = shutil.copy(project / "features", tmp_path / "features")
    words = "extract", project / "photos", "--out", store, "--backbone", folder
    assert "was made with" in gqa.fails(*words)
    gqa.succeeds(*words, "--overwrite")
    files = "--questions", project / "table.csv", "--out", tmp_path / "out.json"
    error = gqa.fails("predict", project / "run", "--features", store, *files)
    assert "same network" in error


def test_the_papers_model_remembers_which_cells_are_empty(project, tmp_path):
    from gqa.training.task import Recipe, make_task

    task = make_task(read_prepared(project / "data.h5"), None, Recipe(4, 4), [])
    task.export(kc.ConstrainedModel(*task.build(), []), tmp_path)
    assert read_vocabulary(tmp_path).na_values == ("NA",)


def test_a_backbones_settings_are_followed_or_refused(project, tmp_path):
    def changed(file, **settings):
        folder = tmp_path / "-".join(settings)
        path = shutil.copytree(project / "backbone", folder) / file
        path.write_text(json.dumps(json.loads(path.read_text()) | settings))
        return str(folder)

    usual, file = Backbone(str(project / "backbone")), "preprocessor_config.json"
    pixels = np.random.default_rng(0).uniform(0, 255, (1, 224, 224, 3))
    expected = usual.features(pixels)["grid"]
    raw = Backbone(changed(file, do_normalize=False))
    np.testing.assert_allclose(
        raw.features(2 * pixels - 255)["grid"], expected, atol=0.01
    )
    unscaled = Backbone(changed(file, do_rescale=False))
    np.testing.assert_allclose(
        unscaled.features(pixels / 255)["grid"], expected, atol=0.01
    )
    # Features that were stored without the setting are continued without it.
    assert raw.id.sha256 != usual.id.sha256
    earlier = Backbone.recorded(BackboneId(raw.id.name, usual.id.sha256))
    np.testing.assert_array_equal(earlier.features(pixels)["grid"], expected)
    assert Backbone.recorded(raw.id).id == raw.id
    with pytest.raises(ValueError, match="do_flip_channel_order True in preprocessor"):
        Backbone(changed(file, do_flip_channel_order=True))
    with pytest.raises(ValueError, match=r"model_args\.output_stride 8 in config"):
        Backbone(changed("config.json", model_args={"output_stride": 8}))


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
    # A store of version 1, from before folders were recorded.
    with contextlib.closing(sqlite3.connect(store)) as file:
        file.executescript(
            "DROP TABLE sources; ALTER TABLE pictures DROP crc; ALTER TABLE about DROP "
            "colours; ALTER TABLE about DROP config; UPDATE about SET version = 1"
        )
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


def test_predict_remembers_which_cells_are_empty(gqa, project, tmp_path):
    table, out = tmp_path / "table.csv", tmp_path / "out.json"
    table.write_text("image,question,group\n0,Say cat now,NA\n0,Say dog now,NA")
    files = "--features", project / "features", "--questions", table, "--out", out
    gqa.succeeds("predict", project / "run", *files, "--reconcile")
    assert [one["prediction"] for one in json.loads(out.read_bytes())] == ["cat", "dog"]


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

    assert "not UTF-8" in gqa.fails(*words, "caf\udce9")
    assert "no words" in gqa.fails(*words, " ?")
    assert "cannot be read" in gqa.fails(*words[:2], project / "table.csv", text)
    assert "Check the path" in gqa.fails(*words[:2], tmp_path / "absent.jpg", text)
    assert "also an input" in gqa.fails(*words, text, "--attention", photo)


def test_every_form_of_picture_and_text_is_served_as_it_is_predicted(
    gqa, project, tmp_path
):
    import tensorflow as tf

    photos, out, seen = tmp_path / "photos", tmp_path / "out", tmp_path / "seen"
    photos.mkdir()
    words = "Say écrevisse now", " Say\xa0새 now\r\n", "What colour is it?"
    texts = [unicodedata.normalize(f, text) for text in words for f in ("NFC", "NFD")]
    questions = {}
    for number, (name, (data, _)) in enumerate(FORMS.items()):
        (photos / f"{number}.jpg").write_bytes(data)
        questions[name] = {"question": texts[number % 6], "imageId": str(number)}
    (tmp_path / "questions.json").write_text(json.dumps(questions))
    store = "--out", tmp_path / "features", "--backbone", project / "backbone"
    assert f"Wrote {len(FORMS)} " in gqa.succeeds("extract", photos, *store).out
    files = "--questions", tmp_path / "questions.json", "--features", store[1]
    gqa.succeeds("predict", project / "run", *files, "--out", out, "--attentions", seen)

    model = tf.saved_model.load(str(project / "run/saved_model"))
    answers, maps = (json.loads(path.read_bytes()) for path in (out, seen))
    for answer, looked in zip(answers, maps, strict=True):
        name = answer["questionId"]
        inputs = [questions[name]["question"]], [FORMS[name][0]]
        if name in REFUSED:
            with pytest.raises(tf.errors.InvalidArgumentError, match="Send it as"):
                model.serve(*inputs)
            continue
        served = model.serve(*inputs)
        assert served["answer"].numpy()[0].decode() == answer["prediction"], name
        weights = np.ravel(np.transpose(looked["attention"]))
        np.testing.assert_allclose(served["attention"][0], weights, atol=0.01)
    assert {"écrevisse", "새"} < {answer["prediction"] for answer in answers}


def test_the_reader_finds_terms_and_mentioned_answers():
    from gqa.network.reading import Reader, learn_terms

    texts = np.array(["Is it RED or light-blue?", "is 猫吗", "猫 it", "?"], object)
    terms = learn_terms(texts)
    assert terms == ["^ is", "is", "it", "猫"]
    found, mentions = Reader(terms, ["red", "light blue", "no"], None).arrays(texts)
    assert [sorted(row[row > 0]) for row in found] == [[1, 2, 3], [1, 2, 4], [3, 4], []]
    assert mentions[0, :3, 0].tolist() == [2, 1, 0] and not mentions[1:].any()
