import base64
import json
import shutil

import h5py
import numpy as np
import pytest

from gqa.features import converted, open_features

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.random((3, 4, 6), "float32")
BOXES = np.tile(np.float32([20, 10, 100, 50]), (3, 4, 1))
COUNTS = {"10": 4, "n11": 2, "12": 3}
SIZE = {"width": 200, "height": 100}


def write_h5(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)


def write_info(path, places):
    entries = zip(COUNTS.items(), places, strict=True)
    info = {image: {**place, "objectsNum": n, **SIZE} for (image, n), place in entries}
    path.write_text(json.dumps(info))


def sharded(folder, gqa):
    """The first shard is the shorter, and padding holds junk rather than zeros."""
    for shard, rows in enumerate([slice(1), slice(1, 3)]):
        path = folder / f"gqa_objects_{shard}.h5"
        write_h5(path, features=FEATURES[rows], bboxes=BOXES[rows])
    places = [{"file": 0, "idx": 0}, {"file": 1, "idx": 0}, {"file": 1, "idx": 1}]
    write_info(folder / "gqa_objects_info.json", places)
    return folder


def merged(folder, gqa):
    sharded(folder, gqa)
    for path in folder.glob("*.h5"):
        path.unlink()
    write_h5(folder / "gqa_objects.h5", features=FEATURES, bboxes=BOXES)
    write_info(
        folder / "gqa_objects_merged_info.json", [{"index": n} for n in range(3)]
    )
    return folder


def tsv_lines(lxmert):
    def encode(array):
        return base64.b64encode(array.tobytes()).decode()

    for row, (image, count) in enumerate(COUNTS.items()):
        labels = [encode(np.zeros(count, kind)) for kind in ("int64", "float32") * 2]
        middle = ["100", "200", *labels] if lxmert else ["200", "100"]
        arrays = encode(BOXES[row, :count]), encode(FEATURES[row, :count])
        yield "\t".join([image, *middle, str(count), *arrays])


def bottom_up_tsv(folder, gqa):
    (folder / "a.tsv").write_text("\r\n\r\n".join(tsv_lines(False)), "utf-8-sig")
    gqa.succeeds("convert", folder / "a.tsv", "--out", folder / "out.h5")
    return folder / "out.h5"


def lxmert_tsv(folder, gqa):
    lines, paths = list(tsv_lines(True)), [folder / "a.tsv", folder / "b.tsv"]
    paths[0].write_text("\n".join(lines[:2]))
    paths[1].write_text("\n".join(lines[1:]))
    outcome = gqa.succeeds("convert", *paths, "--out", folder / "out.h5")
    assert "1 line(s) repeat an image" in outcome.err
    return folder / "out.h5"


@pytest.mark.parametrize("form", [sharded, merged, bottom_up_tsv, lxmert_tsv])
def test_every_form_gives_the_same_regions(form, tmp_path, gqa):
    with open_features(form(tmp_path, gqa)) as store:
        assert (store.depth, store.num_regions, store.map_size) == (6, 4, None)
        store.check(list(COUNTS))
        expected = FEATURES[[2, 1, 0, 1], :3]
        expected[[1, 3], 2:] = 0
        assert np.array_equal(store.read(["12", "n11", "10", "n11"], 3), expected)
        assert np.allclose(store.boxes("n11"), [[0.1, 0.1, 0.5, 0.5]] * 2)
        with pytest.raises(ValueError, match="2 of the 3 images, such as '11', '13'"):
            store.check(["10", "11", "13"])


def test_spatial_grids_go_row_by_row(tmp_path, write):
    grid = RANDOM.random((1, 5, 7, 7), "float32")
    write_h5(tmp_path / "gqa_spatial_3.h5", features=grid)
    write("gqa_spatial_info.json", {"1": {"file": 3, "idx": 0}})
    with open_features(tmp_path / "gqa_spatial_3.h5") as store:
        assert (store.depth, store.num_regions, store.map_size) == (5, 49, 7)
        assert np.array_equal(store.read(["1"], 49)[0, 2 * 7 + 4], grid[0, :, 2, 4])


def test_a_huge_file_is_read_lazily(tmp_path, write):
    with h5py.File(tmp_path / "gqa_objects.h5", "w") as file:
        shape = 148_855, 100, 2048
        file.create_dataset("features", shape, "float32", chunks=(1, 100, 2048))[-1] = 1
    info = write(
        "gqa_objects_merged_info.json", {"1": {"index": 148_854, "objectsNum": 5}}
    )
    with open_features(info) as store:
        assert store.read(["1"], 36).sum() == 5 * 2048


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda path: path.unlink(), "gqa_objects_1.h5 does not exist"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "is damaged"),
        (lambda path: write_h5(path, features=FEATURES[:1]), "'12' in row 1"),
        (lambda path: write_h5(path, other=FEATURES), "no dataset 'features'"),
    ],
)
def test_a_bad_shard_matters_only_to_its_images(tmp_path, gqa, damage, expected):
    damage(sharded(tmp_path, gqa) / "gqa_objects_1.h5")
    with open_features(tmp_path) as store:
        store.check(["10"])
        with pytest.raises(ValueError, match=expected):
            store.check(list(COUNTS))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda line: line[:-7], "line 2 is damaged or cut short"),
        (lambda line: line.replace("\t", ","), "line 2 has 1 tab-separated"),
        (lambda line: line[:-32], "line 2 has 3 values per region"),
    ],
)
def test_a_bad_tsv_line_is_named(tmp_path, gqa, change, expected):
    first, second, _ = tsv_lines(False)
    source = tmp_path / "a.tsv"
    source.write_text(f"{first}\n{change(second)}\n")
    assert expected in gqa.fails("convert", source, "--out", tmp_path / "out.h5")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("lxmert", [False, True])
@pytest.mark.parametrize("place", [0, 1, 3])
def test_a_cut_line_is_skipped_if_its_image_is_whole_elsewhere(
    tmp_path, gqa, lxmert, place
):
    lines = list(tsv_lines(lxmert))
    # In the id, among the columns, in the features, and where they still parse.
    lines[place:place] = [lines[1][:end] for end in (-32, 2, 9, 40, -7)]
    (tmp_path / "a.tsv").write_text("\n".join(lines))
    outcome = gqa.succeeds("convert", tmp_path / "a.tsv", "--out", tmp_path / "out.h5")
    assert "5 line(s) are cut off" in outcome.err
    assert f"a.tsv, line {place + 1}." in outcome.err
    with open_features(tmp_path / "out.h5") as store:
        assert list(store.images) == list(COUNTS)
        assert np.array_equal(store.regions("n11", 4), FEATURES[1, :2])


@pytest.mark.parametrize(
    ("cut", "expected"),
    [("{0:.130}{1}", "line 2 has 11 tab"), ("{1:.20}", "holds its image 'n11'")],
)
def test_an_image_is_never_lost_in_silence(tmp_path, gqa, cut, expected):
    lines = list(tsv_lines(False))
    (tmp_path / "a.tsv").write_text(f"{lines[0]}\n{cut.format(*lines)}\n{lines[2]}")
    message = gqa.fails("convert", tmp_path / "a.tsv", "--out", tmp_path / "out.h5")
    assert expected in message


def test_unusable_paths_name_the_remedy(tmp_path, gqa):
    newer = bottom_up_tsv(tmp_path, gqa)
    with h5py.File(newer, "r+") as file:
        file.attrs["version"] = 2
    cases = {
        newer: "Upgrade",
        tmp_path / "a.tsv": "gqa convert",
        tmp_path: "no info",
    }
    for path, expected in cases.items():
        with pytest.raises(ValueError, match=expected):
            open_features(path)
    sharded(tmp_path, gqa)
    shutil.copy(tmp_path / "gqa_objects_info.json", tmp_path / "gqa_spatial_info.json")
    with pytest.raises(ValueError, match="Pass the one"):
        open_features(tmp_path)


@pytest.mark.parametrize("name", ["features.tsv.h5", "features.json"])
def test_a_converted_file_may_have_any_name(name, tmp_path):
    with h5py.File(tmp_path / name, "w") as file:
        converted.FORMAT.stamp(file)
        file.update(features=np.ones((1, 3)), boxes=np.ones((1, 4)), starts=[0, 1])
        file["images"] = ["7"]
    with open_features(tmp_path / name) as features:
        assert list(features.images) == ["7"]
