"""SHAPES: yes-or-no questions about a grid of coloured shapes."""

import functools
from collections import Counter
from collections.abc import Sized
from pathlib import Path
from typing import Any

import numpy as np

import keras_constraints as kc
from nmn.layouts.candidates import parse_questions
from nmn.layouts.phrases import check_question
from nmn.tasks import scenes
from nmn.tasks.text_files import parse_lines
from nmn.training.examples import Examples, Splits, by_row
from nmn.training.recipe import Recipe
from nmn.training.vocabulary import collect_vocabulary
from nmn.world import stack_worlds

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
# Questions, with an image and an answer for each.
_Split = tuple[list[str], np.ndarray, Any]


def prepare_shapes(folder: Path, layouts: str, seed: int) -> Splits:
    """Generates the training images, and reads the real validation and test ones.

    A query in brackets only labels a generated image. Layouts come from the English.
    """
    real: Any = _read_split(folder, "val"), _read_split(folder, "test")
    texts, images, answers = zip(_generate_split(folder, seed), *real, strict=True)
    parsed = (parse_questions(own, "truth") for own in texts)
    asked = [[question.narrowed(layouts) for question in own] for own in parsed]
    vocabulary = collect_vocabulary(asked[0], "truth")
    encoded = map(vocabulary.encode_questions, asked)
    train, validation, test = map(_examples, encoded, images, answers)
    return Splits(vocabulary, train, validation, test)


def _examples(questions: dict[str, Any], images: np.ndarray, answers: Any) -> Examples:
    count = len(images)
    grid = stack_worlds([scenes.grid_world(images[0])])
    shape = count, *grid.pop("vectors").shape[1:]
    vectors = kc.LazyArray(shape, "float32", lambda at: scenes.cell_vectors(images[at]))
    inputs = {**questions, "vectors": vectors, **by_row(grid, np.zeros(count, int))}
    return Examples(inputs, np.array(answers, "int32"), np.arange(count))


def _generate_split(folder: Path, seed: int) -> _Split:
    texts, path = _read_texts(folder, _TRAIN), folder / f"{_TRAIN}.query"
    queries = parse_lines(path, functools.cache(scenes.read_query))
    _check_count(path, queries, texts)
    counts = Counter(zip(texts, queries, strict=True))
    random, images, answers = np.random.default_rng(seed), [], []
    for (_, query), count in counts.items():
        drawn = scenes.draw_scenes(query, count, random)
        images.append(scenes.render(drawn, random))
        answers.append(drawn.answer(query))
    texts = [text for text, _ in counts.elements()]
    return texts, np.concatenate(images), np.concatenate(answers)


def _read_split(folder: Path, name: str) -> _Split:
    texts, path = _read_texts(folder, name), folder / f"{name}.output"
    _check_count(path, answers := parse_lines(path, _read_answer), texts)
    images = scenes.read_images(path := folder / f"{name}.input.npy")
    _check_count(path, images, texts)
    return texts, images, answers


def _read_answer(line: str) -> int:
    if line.lower() not in _ANSWERS:
        raise ValueError(f"{line!r} is not an answer. Write true or false.")
    return _ANSWERS.index(line.lower())


def _read_texts(folder: Path, name: str) -> list[str]:
    path = folder / f"{name}.query_str.txt"
    if not path.is_file() or not (texts := parse_lines(path, check_question)):
        raise ValueError(f"{path} is missing or empty. Pass the folder of SHAPES.")
    return texts


def _check_count(path: Path, rows: Sized, texts: Sized) -> None:
    if len(rows) != len(texts):
        counts = f"{len(rows)} rows for {len(texts)} questions"
        raise ValueError(f"{path} has {counts}. Give one for each.")
