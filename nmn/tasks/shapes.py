"""SHAPES: yes-or-no questions about a grid of coloured shapes."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import keras_constraints as kc
from nmn.layouts.candidates import parse_questions
from nmn.layouts.phrases import check_question
from nmn.tasks.grids import NEIGHBOURS, NUM_CELLS, cell_vectors, read_images
from nmn.tasks.scenes import Query, draw_scenes, read_query, render
from nmn.tasks.text_files import located, read_lines
from nmn.training.examples import Examples, Splits, by_row, encode_questions
from nmn.training.recipe import Recipe
from nmn.training.vocabulary import collect_vocabulary

RECIPE = Recipe(
    layouts="exact",
    entropy=0.05,
    use_bias=True,
    stem_layers=2,
    optimizer="adam",
    learning_rate=0.005,
    batch_size=64,
    steps=3000,
)
_TRAIN, _ANSWERS = "train.large", ("false", "true")


@dataclass(frozen=True)
class _Split:
    texts: list[str]
    images: np.ndarray
    answers: np.ndarray


def prepare_shapes(folder: Path, layouts: str, seed: int) -> Splits:
    """Generates the training images, and reads the real validation and test ones.

    A query in brackets only labels a generated image. Layouts come from the English.
    """
    splits = [_read_split(folder, "val"), _read_split(folder, "test")]
    splits.insert(0, _generate_split(folder, seed))
    parsed = [
        [q.narrowed(layouts) for q in parse_questions(split.texts, (), "truth")]
        for split in splits
    ]
    vocabulary = collect_vocabulary(parsed[0], "truth")
    train, validation, test = (
        _examples(split, encode_questions(questions, vocabulary))
        for split, questions in zip(splits, parsed, strict=True)
    )
    return Splits(vocabulary, train, validation, test)


def _examples(split: _Split, questions: dict[str, np.ndarray]) -> Examples:
    count, images = len(split.texts), split.images
    shape = count, *cell_vectors(images[:1]).shape[1:]
    vectors = kc.LazyArray(shape, "float32", lambda rows: cell_vectors(images[rows]))
    grid = {
        "present": np.ones((1, NUM_CELLS), "float32"),
        "relations": NEIGHBOURS[None],
    }
    inputs = {**questions, "vectors": vectors, **by_row(grid, np.zeros(count, int))}
    return Examples(inputs, split.answers.astype("int32"), np.arange(count))


def _generate_split(folder: Path, seed: int) -> _Split:
    texts, path = _read_texts(folder, _TRAIN), folder / f"{_TRAIN}.query"
    lines = read_lines(path)
    _check_count(path, len(lines), len(texts))
    queries: dict[str, Query] = {}
    for number, line in lines:
        if line not in queries:
            with located(path, number):
                queries[line] = read_query(line)
    counts = Counter(zip(texts, (queries[line] for _, line in lines), strict=True))
    random, images, answers = np.random.default_rng(seed), [], []
    for (_, query), count in counts.items():
        scenes = draw_scenes(query, count, random)
        images.append(render(scenes, random))
        answers.append(scenes.answer(query))
    texts = [text for text, _ in counts.elements()]
    return _Split(texts, np.concatenate(images), np.concatenate(answers))


def _read_split(folder: Path, name: str) -> _Split:
    texts, path = _read_texts(folder, name), folder / f"{name}.output"
    answers = []
    for number, line in read_lines(path):
        with located(path, number):
            if line.lower() not in _ANSWERS:
                raise ValueError(f"{line!r} is not an answer. Write true or false.")
        answers.append(_ANSWERS.index(line.lower()))
    _check_count(path, len(answers), len(texts))
    images = read_images(path := folder / f"{name}.input.npy")
    _check_count(path, len(images), len(texts))
    return _Split(texts, images, np.array(answers))


def _read_texts(folder: Path, name: str) -> list[str]:
    path = folder / f"{name}.query_str.txt"
    if not path.is_file() or not (lines := read_lines(path)):
        raise ValueError(f"{path} is missing or empty. Pass the folder of SHAPES.")
    for number, line in lines:
        with located(path, number):
            check_question(line)
    return [line for _, line in lines]


def _check_count(path: Path, count: int, num_questions: int) -> None:
    if count != num_questions:
        raise ValueError(
            f"{path} has {count} rows for {num_questions} questions. Give one for each."
        )
