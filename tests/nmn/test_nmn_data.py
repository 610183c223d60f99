"""The files of GeoQA and SHAPES, and the generated scenes."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from nmn.tasks import scenes
from nmn.tasks.geoqa import prepare_geoqa
from nmn.tasks.geoqa_files import Facts, list_channels, make_world, read_environments


def test_files_saved_on_windows_read_the_same(environments):
    clean = read_environments(environments)
    for path in environments.glob("*/*.txt"):
        lines = [f"{line} " for line in path.read_text().splitlines()]
        path.write_bytes("\r\n".join([*lines, "", ""]).encode("utf-8-sig"))
    assert read_environments(environments) == clean


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("training.txt", "What is here?", "needs the semicolon"),
        ("training.txt", "What is here?;Atlantis", "'Atlantis' is not in locations"),
        ("world.txt", "town;Tolby", "is not `*predicate;item,item`"),
        ("world.txt", "*on-rel;Tolby", "'Tolby' is not a pair"),
        ("locations.txt", "TOLBY", "empty or repeated"),
    ],
)
def test_a_bad_line_is_named(command, environments, name, line, message):
    path = environments / "b" / name
    path.write_text(path.read_text() + line)
    error = command.fails("geoqa", environments)
    assert f"{path}, line {len(path.read_text().splitlines())}: " in error
    assert message in error


def test_reference_and_full_features():
    pairs = {"in": [(0, 1)], "border": [(1, 2), (2, 1)], "near": [(0, 2)]}
    facts = Facts(["a", "b", "c"], {"city": [0], "salt": [2]}, pairs)
    reference = make_world(facts, *list_channels([facts], "reference"))
    assert np.argwhere(reference.vectors).tolist() == [[0, 0]]
    links = {
        tuple(at): reference.relations[*at] for at in np.argwhere(reference.relations)
    }
    assert links == {(0, 0, 1): 1, (0, 1, 0): -1, (5, 1, 2): -1, (5, 2, 1): 1}
    categories, relations = list_channels([facts], "full")
    full = make_world(facts, categories, relations)
    assert categories == ["city", "salt"]
    assert np.argwhere(full.relations[relations.index("near__inv")]).tolist() == [
        [2, 0]
    ]
    assert full.relations.min() == 0


def test_a_held_out_environment_is_neither_trained_on_nor_a_partner(
    parser, environments
):
    data = prepare_geoqa(
        read_environments(environments), "full", "parser", True, "exact"
    )
    train, held_out = data.without(1), data.only(1).rows
    assert sorted([*train.rows, *held_out]) == list(range(53))
    for examples, alone in (train, True), (data.without(), False):
        classes = examples.relations.classes
        assert (np.bincount(classes)[classes[held_out]] == 1).all() == alone


def test_the_real_geoqa_has_the_published_counts(real_geoqa):
    environments = read_environments(real_geoqa)
    assert sum(len(e.questions) for e in environments) == 263
    plain, quantified = (
        prepare_geoqa(environments, "reference", "sps", q, "exact").examples
        for q in (False, True)
    )
    assert np.sum(~plain.targets.any(axis=1)) == 23
    assert quantified.targets[:, :2].sum(axis=0).tolist() == [19, 25]
    assert [e.inputs["roots"].shape[1] for e in (plain, quantified)] == [4, 2]


def test_a_step_is_exactly_one_cell_and_leaves_the_grid():
    colours = np.array([[[0, -1, -1], [-1, -1, -1], [2, 1, -1]]])
    scene = scenes.Scenes(colours, np.minimum(colours, 0))
    answers = {
        "(is red (above blue))": False,
        "(is red (above (above blue)))": True,
        "(is green (right_of blue))": True,
        "(is blue (above (below blue)))": False,
        "(is blue circle)": True,
    }
    for query, answer in answers.items():
        assert scene.answer(scenes.read_query(query)).item() is answer, query
    with pytest.raises(ValueError, match="is not a query"):
        scenes.read_query("(is red (behind blue))")


def test_the_generator_agrees_with_real_images_and_answers(real_shapes):
    """Real cells are read by their nearest generated cell, then answered by rule."""

    def silhouettes(images):
        cells = scenes.cell_vectors(images)[..., :300].reshape(-1, 100, 3)
        shades = cells.max(axis=2)
        return shades / (shades.max(axis=1, keepdims=True) + 1e-6), cells.sum(axis=1)

    random = np.random.default_rng(0)
    drawn = scenes.draw_scenes(scenes.read_query("(is red red)"), 200, random)
    generated, sums = silhouettes(scenes.render(drawn, random))
    filled = drawn.shapes.ravel() >= 0
    assert (sums.argmax(axis=1) == drawn.colours.ravel())[filled].all()
    reader = KNeighborsClassifier(1).fit(generated, drawn.shapes.ravel())

    real, sums = silhouettes(scenes.read_images(real_shapes / "train.small.input.npy"))
    assert reader.kneighbors(real)[0].max() < 0.5
    shapes = reader.predict(real).reshape(-1, 3, 3)
    colours = np.where(shapes < 0, -1, sums.argmax(axis=1).reshape(-1, 3, 3))
    read = scenes.Scenes(colours, shapes)
    queries = (real_shapes / "train.small.query").read_text().splitlines()
    answers = [read.answer(scenes.read_query(q))[row] for row, q in enumerate(queries)]
    stored = (real_shapes / "train.small.output").read_text().split()
    assert [str(answer).lower() for answer in answers] == stored
