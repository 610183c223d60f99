import dataclasses
import os
import random
from pathlib import Path

import numpy as np
import pytest
from table_forms import write_clean

from keras_constraints.tables import TableError, read_table, split_rows, training_labels

HEADER = ["text", "label", "group", "split"]


def table_of(folder, rows, **options):
    return read_table(write_clean(folder, [HEADER, *rows]), **options)


def grouped_rows(num_groups=200, split=""):
    return [
        [f"text {group} {copy}", f"label {group % 5}", f"g{group}", split]
        for group in range(num_groups)
        for copy in range(1 + group % 4)
    ]


def assert_no_leak(parts, values):
    train, validation, test = ({values[row] for row in rows} for rows in parts.values())
    assert not (train & validation or train & test or validation & test)


def test_shares_labels_and_leaks(tmp_path):
    rows = grouped_rows()
    rows += [[f"TEXT  {group} 0", f"label {group % 5}", "", ""] for group in range(50)]
    rows += [[f"rare {n}", f"rare {n}", "", ""] for n in range(20)]
    pairs = tmp_path / "pairs.csv"
    links = "".join(f"{n},{n + 100},equivalent\n" for n in range(1, 100, 10))
    pairs.write_text("first,second,relation\n" + links)
    table = table_of(tmp_path, rows, pairs=pairs)
    parts = split_rows(table)
    assert sorted(np.concatenate(list(parts.values()))) == list(range(len(rows)))
    shares = [len(part) / len(rows) for part in parts.values()]
    assert shares == pytest.approx([0.7, 0.15, 0.15], abs=0.01)
    assert_no_leak(parts, table.relations.classes)
    assert_no_leak(parts, [" ".join(text.lower().split()) for text in table.texts])
    assert {table.labels[row] for row in parts["train"]} == set(table.labels)
    assert len({table.labels[row] for row in parts["test"]}) == 5


def test_sorting_the_file_does_not_change_the_split(tmp_path):
    def held_out(rows):
        table = table_of(tmp_path, rows)
        return {table.texts[row] for row in split_rows(table)["test"]}

    rows = grouped_rows()
    assert held_out(rows) == held_out(random.Random(0).sample(rows, len(rows)))


def test_unlabelled_rows_follow_their_group_or_else_train(tmp_path):
    rows = grouped_rows()
    rows += [[f"partner {group}", "", f"g{group}", ""] for group in range(300)]
    table = table_of(tmp_path, rows)
    parts = split_rows(table)
    assert_no_leak(parts, table.groups)
    assert set(range(len(rows) - 100, len(rows))) <= set(parts["train"])


def test_every_one_of_several_labels_stays_in_train(tmp_path):
    rows = [[f"t{n}", f"common|own {n // 2}", "", ""] for n in range(40)]
    table = table_of(tmp_path, rows)
    assert {table.labels[row] for row in split_rows(table)["train"]} == set(
        table.labels
    )


def test_a_split_column_is_followed(tmp_path):
    names = ["test", "train", "valid", "train"]
    parts = split_rows(table_of(tmp_path, [["t", "x", "g", name] for name in names]))
    assert [part.tolist() for part in parts.values()] == [[1, 3], [2], [0]]


@pytest.mark.parametrize("num_test", [0, 3])
def test_missing_validation_rows_come_from_train(tmp_path, num_test):
    rows = [[f"new {n}", "label 0", "", "test"] for n in range(num_test)]
    table = table_of(tmp_path, rows + grouped_rows(split="train"))
    parts = split_rows(table)
    assert parts["test"].tolist() == list(range(num_test))
    assert len(parts["validation"]) == pytest.approx(75, abs=2)
    assert_no_leak(parts, table.relations.classes)


def test_the_smallest_table_that_splits(tmp_path):
    table = table_of(tmp_path, [[f"t{n}", "xy"[n % 2], "", ""] for n in range(4)])
    assert [len(part) for part in split_rows(table).values()] == [2, 1, 1]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([["a", "", "", ""]], "no row has a label"),
        ([["a", "x", "", "test"], ["b", "", "", "train"]], "has the split 'train'"),
        ([["a", "x", "", ""], ["b", "y", "", ""]], "too few to hold out"),
        ([[f"t{n}", f"{n % 5}", f"{n % 5}", ""] for n in range(50)], "several groups"),
        ([[f"t{n}", "x", "g" * (n > 2), ""] for n in range(99)], "96 of the 99"),
    ],
)
def test_a_table_that_cannot_be_split(tmp_path, rows, expected):
    with pytest.raises(TableError, match=expected):
        split_rows(table_of(tmp_path, rows))


def test_advising_with_and_without_its_split_column(tmp_path):
    if "KERAS_CONSTRAINTS_DATA" not in os.environ:
        pytest.skip("KERAS_CONSTRAINTS_DATA does not name the folder of real data")
    path = Path(os.environ["KERAS_CONSTRAINTS_DATA"], "advising", "questions.csv")
    sizes = [len(part) for part in split_rows(read_table(path)).values()]
    assert sizes == [2629, 229, 573]

    unsplit = tmp_path / "unsplit.csv"
    unsplit.write_bytes(path.read_bytes().replace(b",split", b",unused", 1))
    table = read_table(unsplit)
    parts = split_rows(table)
    assert_no_leak(parts, table.groups)
    assert len(parts["test"]) / len(table) == pytest.approx(0.15, abs=0.01)
    assert len({table.labels[row] for row in parts["train"]}) == 59


def test_pairs_that_chain_every_row_together_do_not_stop_the_split(tmp_path):
    rows = grouped_rows()
    chain = [f"{row},{row + 1},equivalent" for row in range(1, len(rows))]
    (tmp_path / "pairs.csv").write_text("\n".join(["first,second,relation", *chain]))
    table = table_of(tmp_path, rows, pairs=tmp_path / "pairs.csv")
    parts = split_rows(table)
    assert min(map(len, parts.values())) > 50
    assert_no_leak(parts, table.groups)
    with pytest.raises(TableError, match="leaves too few"):
        split_rows(dataclasses.replace(table, confidence=1))


def sentences(rng, count, vocabulary):
    return [" ".join(rng.sample(vocabulary, 7)) for _ in range(count)]


def words(rng, count):
    return ["".join(rng.choices("abcdefghijklmnoprstu", k=6)) for _ in range(count)]


TWINS = [
    lambda text: text + "?",
    lambda text: f"“{text}.” 🙂",
    lambda text: text.replace(" ", ", ").upper(),
    lambda text: text.replace("e", "é").replace(" ", "\u200b ", 1),
    lambda text: text.replace(" ", "-", 2),
    lambda text: text.translate({n: n + 0xFEE0 for n in range(97, 123)}),
    lambda text: f"please {text}",
    lambda text: text[:9] + text[10:],
    lambda text: " ".join(text.split()[::-1]),
]


@pytest.mark.parametrize("seed", range(3))
def test_nearly_identical_texts_stay_together(tmp_path, seed):
    rng = random.Random(seed)
    texts = sentences(rng, 200, words(rng, 300))
    texts += [
        "".join(map(chr, rng.sample(range(0x4E00, 0x5000), 12))) for _ in "x" * 60
    ]
    twins = [rng.choice(TWINS)(text) for text in texts]
    rows = [[t, f"label {n % 260 % 4}", "", ""] for n, t in enumerate(texts + twins)]
    parts = split_rows(table_of(tmp_path, rows))
    assert_no_leak(parts, [*range(260)] * 2)
    assert [len(part) for part in parts.values()] == pytest.approx([364, 78, 78], abs=2)


def test_texts_from_one_template_are_no_twins(tmp_path):
    rows = [
        [f"where is my a{n % 10} b{n % 10} number {n}", f"{n % 10}", "", ""]
        for n in range(100)
    ]
    parts = split_rows(table_of(tmp_path, rows))
    assert [len(part) for part in parts.values()] == [70, 15, 15]


@pytest.mark.parametrize(
    ("seed", "num_labels", "labelled"), [(0, 20, 1), (1, 2, 1), (2, 5, 0.3)]
)
def test_a_few_false_pairs_are_cut_and_the_rest_bind(
    tmp_path, seed, num_labels, labelled
):
    rng = random.Random(seed)
    topics = np.arange(800) // 8
    texts = [text for _ in range(100) for text in sentences(rng, 8, words(rng, 16))]
    rows = [
        [text, f"label {topic % num_labels}" * (rng.random() < labelled), "", ""]
        for text, topic in zip(texts, topics, strict=True)
    ]
    pairs = [(row, rng.randrange(row - row % 8, row)) for row in range(800) if row % 8]
    pairs += [rng.sample(range(800), 2) for _ in range(150)]
    lines = [f"{first + 1},{second + 1},equivalent" for first, second in pairs]
    (tmp_path / "pairs.csv").write_text("\n".join(["first,second,relation", *lines]))
    table = table_of(tmp_path, rows, pairs=tmp_path / "pairs.csv")
    assert np.bincount(table.relations.classes).max() > 0.9 * 800
    parts = split_rows(table)
    assert_no_leak(parts, topics)
    for name in "validation", "test":
        assert 0.1 <= table.labelled[parts[name]].sum() / table.labelled.sum() < 0.2


def test_minus_one_is_no_group(tmp_path):
    groups = ["7", "7", "-1", "-1", "-1.0", "-1.0"]
    table = table_of(tmp_path, [[f"t{n}", "x", g, ""] for n, g in enumerate(groups)])
    assert table.relations.summary().largest_groups == [2]
    assert not table.warnings


def test_minus_one_as_a_label_is_refused_unless_it_is_plainly_a_class(tmp_path):
    def labels(cells, **options):
        rows = [[f"t{n}", cell, "", ""] for n, cell in enumerate(cells * 10)]
        table = table_of(tmp_path, rows, **options)
        return training_labels(table, split_rows(table))

    for scale in ["-1", "1"], ["-1", "0", "1"], ["-1", "-2", "0", "1", "2"]:
        assert labels(scale) == scale
    for cells in ["0", "1", "2", "-1"], ["a", "b", "", "-1"], ["0", "1", *["-1"] * 3]:
        with pytest.raises(TableError, match=r"has the label -1\. .*--na-value=-1"):
            labels(cells)
        assert labels(cells, na_values={"-1"}) == sorted({*cells} - {"", "-1"})
        assert labels(cells, na_values={""}) == sorted({*cells} - {""})
