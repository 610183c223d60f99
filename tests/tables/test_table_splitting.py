import dataclasses
import os
import random
from pathlib import Path

import numpy as np
import pytest
from table_forms import write_clean

from keras_constraints.tables import TableError, read_table, split_rows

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
