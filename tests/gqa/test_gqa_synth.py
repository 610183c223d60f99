import json
from collections import Counter, defaultdict

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier

from gqa.features import open_features
from gqa.formats.json_files import read_members
from gqa.scoring.evaluation import Scene
from gqa.synthetic.asking import SYNONYMS
from gqa.synthetic.scenes import ATTRIBUTES, CATEGORY_OF


def load(folder, name):
    paths = (folder / name).iterdir() if "." not in name else [folder / name]
    return {k: v for path in paths for k, v in json.loads(path.read_text()).items()}


@pytest.fixture(scope="module")
def records(stand_in):
    return load(stand_in, "train_all_questions")


def execute(program, graph):
    """Answers from the written program and scene graph, apart from the generator."""
    objects, results = graph["objects"], []

    def attribute(keys, kind):
        [key] = keys
        [value] = set(objects[key]["attributes"]) & set(ATTRIBUTES[kind])
        return value

    for step in program:
        verb, _, kind = step["operation"].partition(" ")
        argument = step["argument"].split(" (")[0].strip()
        inputs = [results[index] for index in step["dependencies"]]
        if verb == "select":
            names = {key: item["name"] for key, item in objects.items()}
            result = [k for k, n in names.items() if argument in (n, CATEGORY_OF[n])]
        elif verb == "filter":
            value = argument.removeprefix("not(").removesuffix(")")
            wanted = value == argument
            result = [k for k in inputs[0] if (attribute([k], kind) == value) == wanted]
        elif (verb, kind) == ("verify", "rel"):
            name, relation, _ = argument.split(",")
            result = any(
                (link["name"], objects[link["object"]]["name"]) == (relation, name)
                for link in objects[inputs[0][0]]["relations"]
            )
        elif verb == "verify":
            result = attribute(inputs[0], kind) == argument
        elif verb == "same":
            result = attribute(inputs[0], kind) == attribute(inputs[1], kind)
        elif verb in ("exist", "and", "or"):
            result = any(inputs) if verb == "or" else all(inputs)
        elif argument == "weather":
            result = graph["weather"]
        elif argument == "name":
            [result] = [objects[key]["name"] for key in inputs[0]]
        else:
            result = attribute(inputs[0], kind or argument)
        results.append(result)
    return {True: "yes", False: "no"}.get(results[-1], results[-1])


def test_answers_follow_from_programs_and_scene_graphs(stand_in, records):
    graphs = load(stand_in, "train_sceneGraphs.json")
    choices = load(stand_in, "train_choices")
    assert len(records) > 3000
    for key, record in records.items():
        graph = graphs[record["imageId"]]
        assert execute(record["semantic"], graph) == record["answer"], record
        assert record["answer"] in choices[key]["plausible"]
        for place, thing in record["annotations"]["question"].items():
            name = graph["objects"][thing]["name"]
            word = record["question"].split()[int(place)].strip("?,")
            assert word in (name, SYNONYMS.get(name))


def test_links_have_the_quirks_of_gqa(stand_in, records):
    balanced = load(stand_in, "train_balanced_questions.json")
    assert balanced == {k: r for k, r in records.items() if r["isBalanced"]}
    same_answer = Counter()
    for key, record in balanced.items():
        others = set(record["equivalent"]) - {key}
        assert key in record["equivalent"] and key not in record["entailed"]
        assert others <= set(record["entailed"]) and not others & set(balanced)
        for other in others:
            assert records[other]["semantic"] == record["semantic"]
            assert records[other]["question"] != record["question"]
        for other in set(record["entailed"]) - others:
            assert records[other]["imageId"] == record["imageId"]
            same_answer[records[other]["answer"] == record["answer"]] += 1
    assert min(same_answer[True], same_answer[False]) > 100


def test_questions_need_the_image(gqa, tmp_path):
    """Knowing a question's whole meaning, but not its image, gets under half right."""
    gqa.succeeds("synth", "--out", tmp_path / "data", "--images", 250)
    counts = defaultdict(Counter)

    def meaning(record):
        return str(
            [(s["operation"], s["argument"].split(" (")[0]) for s in record["semantic"]]
        )

    for record in load(tmp_path / "data", "train_balanced_questions.json").values():
        counts[meaning(record)][record["answer"]] += 1
    right = [
        counts[meaning(record)].most_common(1)[0][0] == record["answer"]
        for record in load(tmp_path / "data", "val_balanced_questions.json").values()
        if meaning(record) in counts
    ]
    assert len(right) > 400 and np.mean(right) < 0.5


def test_features_show_the_object_in_their_box(stand_in):
    vectors, names = [], []
    with open_features(stand_in / "objects") as store:
        for image, scene in read_members(
            stand_in / "train_sceneGraphs.json", Scene, "scene graphs"
        ).items():
            corners = store.boxes(image)[:, :2] * [scene.width, scene.height]
            for item in scene.objects.values():
                [row] = np.flatnonzero(np.isclose(corners, [item.x, item.y]).all(1))
                vectors.append(store.regions(image, 9)[row])
                names.append(item.name)
    classifier = RidgeClassifier().fit(vectors[:200], names[:200])
    assert classifier.score(vectors[200:], names[200:]) > 0.8


def test_the_seed_decides_every_byte(gqa, tmp_path):
    def contents(name, seed):
        folder = tmp_path / name
        gqa.succeeds("synth", "--out", folder, "--images", 3, "--seed", seed)
        return [path.read_bytes() for path in sorted(folder.rglob("*.*"))]

    assert contents("a", 0) == contents("b", 0) != contents("c", 1)
    assert "not an empty folder" in gqa.fails("synth", "--out", tmp_path / "a")


def test_the_submission_file_hides_answers(stand_in):
    tiers = [
        load(stand_in, f"{t}_all_questions.json") for t in ("val", "testdev", "test")
    ]
    submission = load(stand_in, "submission_all_questions.json")
    assert list(submission) == [key for tier in tiers for key in tier]
    assert {tuple(r) for r in submission.values()} == {
        ("question", "imageId", "isBalanced")
    }
