"""The readers that work on many questions at once, against plain loops."""

from random import Random

import numpy as np
import pytest

from gqa.formats import Question, Step, read_questions
from gqa.formats.json_files import BATCH_SIZE
from gqa.formats.questions import in_batches
from gqa.preparation.table import ABSENT, Codes, IdIndex, QuestionTable, operation_name
from gqa.text import PADDING, SEPARATORS, as_bytes, word_matrix


def random_texts(symbols, count, longest, seed=0):
    random = Random(seed)
    return [
        "".join(random.choices(symbols, k=random.randint(0, longest)))
        for _ in range(count)
    ]


def plain_words(text):
    spaced = bytes(32 if byte in SEPARATORS else byte for byte in text.encode())
    return spaced.lower().split()


@pytest.mark.parametrize("texts", [[], ["", "?"], random_texts("aaBBÿ犬 ?\0", 500, 40)])
def test_words_of_any_length_and_script(texts):
    codes = Codes()
    codes.encode([b""])
    matrix = word_matrix(texts, 4, codes)
    expected = [[codes[word] for word in plain_words(text)[:4]] for text in texts]
    assert matrix.tolist() == [row + [PADDING] * (4 - len(row)) for row in expected]


@pytest.mark.parametrize("longest", [3, 8, 20])
def test_the_index_finds_the_first_row_of_each_id(longest):
    ids = random_texts("01é", 2000, longest)
    asked = [*ids, *random_texts("01é", 2000, 50, seed=1), *(key + "0" for key in ids)]
    firsts = {key: row for row, key in reversed(list(enumerate(ids)))}
    index = IdIndex(as_bytes(ids))
    expected = [firsts.get(key, ABSENT) for key in asked]
    assert index.find(as_bytes(asked)).tolist() == expected
    assert index.find(as_bytes([])).tolist() == []
    assert IdIndex(as_bytes(firsts)).first_repeat() is None


def test_the_lowest_repeated_id_is_reported():
    assert IdIndex(as_bytes("bbacaa")).first_repeat() == (2, 4)


def test_a_table_of_many_batches_keeps_links_and_operations(monkeypatch):
    monkeypatch.setattr("gqa.preparation.table._BATCHES_PER_CHUNK", 2)
    arguments = random_texts("a()1,- ", 3 * BATCH_SIZE, 8)
    questions = (
        Question("Why?", 1, entailed=(str(row), "0"), semantic=(Step("see", text),))
        for row, text in enumerate(arguments)
    )
    table = QuestionTable(4)
    records = ((str(row), question) for row, question in enumerate(questions))
    table.extend(in_batches(records), with_links=True)
    names = np.array(list(table.operations))[table.column("operations")]
    assert names.tolist() == [operation_name("see", text) for text in arguments]
    rows, targets = map(np.concatenate, zip(*table.links["entailed"], strict=True))
    assert rows.tolist() == list(range(1, len(arguments))) and set(targets) == {b"0"}


def test_a_bad_question_in_a_later_batch_is_named(write):
    good = {"question": "Why?", "imageId": "1"}
    records = {str(row): good for row in range(2 * BATCH_SIZE)}
    key = str(BATCH_SIZE + 7)
    records[key] = {**good, "types": 3}
    with pytest.raises(ValueError, match=rf"id '{key}': Expected .*\$\.types"):
        list(read_questions(write("questions.json", records)))
