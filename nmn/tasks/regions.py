"""GQA: questions about an image, whose world is its regions' features."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

import keras_constraints as kc
from gqa.api import (
    RESERVED_TOKENS,
    Backbone,
    FeatureStore,
    Prepared,
    Rows,
    make_relations,
)
from keras_constraints.experiments import start_tensorflow
from nmn.layouts.candidates import VQA, AnswerKind, Question, parse_questions
from nmn.layouts.phrases import scorer_tokens, split_words
from nmn.training.examples import Examples, Splits, by_row
from nmn.training.recipe import Recipe
from nmn.training.vocabulary import Vocabulary, collect_vocabulary

RECIPE = Recipe(
    family="sigmoid",
    layouts="exact",
    entropy=0.05,
    normalize=True,
    passthrough=True,
    optimizer="adam",
    learning_rate=0.01,
    batch_size=64,
    steps=5000,
)
PHOTOGRAPH_PASSES = 9
MAX_OBJECTS, _MAX_WORDS = 36, 64
# Features up to this size are read once and kept.
_CACHE_BYTES = 2**27


def photograph_recipe(data: Prepared) -> Recipe:
    """Returns the recipe for the grids of `python -m gqa extract`."""
    recipe = replace(RECIPE, family=VQA, normalize=False, batch_size=128)
    seen = PHOTOGRAPH_PASSES * int(data.splits["train"].labelled.sum())
    return replace(recipe, steps=max(seen // recipe.batch_size, 100))


def prepare_gqa(data: Prepared, features: FeatureStore, recipe: Recipe) -> Splits:
    """Encodes GQA's splits. Programs serve only the `operations` relation."""
    used = [rows.images[rows.labelled] for rows in data.splits.values()]
    features.check([data.images[image] for image in np.unique(np.concatenate(used))])
    train, validation, test = data.splits.values()
    kind: AnswerKind = VQA if recipe.family == VQA else "label"
    grounded = kind == VQA and features.has_states
    read = partial(_read_questions, data.words, grounded, kind, recipe.layouts)
    questions, places = read(train, partners=bool(recipe.relations))
    # A question that is asked of several images can teach its words.
    repeated = np.flatnonzero(np.bincount(places[train.labelled]) > 1)
    seen = [*questions, *(questions[place] for place in repeated)]
    least = 2 if kind == VQA and not grounded else 1
    vocabulary = collect_vocabulary(seen, kind, data.answers, min_count=least)

    def examples(rows: Rows, questions: list[Question], places: np.ndarray) -> Examples:
        # A partner's image is never used, and may have no features.
        images = np.where(rows.labelled, rows.images, rows.images[rows.labelled][0])
        images, image_places = np.unique(images, return_inverse=True)
        worlds = _worlds(features, [data.images[image] for image in images])
        inputs = by_row(vocabulary.encode_questions(questions), places)
        inputs |= by_row(worlds, image_places)
        return Examples(inputs, _targets(rows), np.flatnonzero(rows.labelled))

    relations = make_relations(train, recipe.relations, data.operations)
    tested = read(test)
    return Splits(
        vocabulary,
        replace(examples(train, questions, places), relations=relations),
        examples(validation, *read(validation)),
        examples(test, *tested),
        examples(_with_wrong_images(test), *tested) if kind == VQA else None,
        word_vectors=_word_vectors(features, vocabulary) if grounded else None,
    )


def count_regions(features: FeatureStore) -> int:
    whole = features.num_regions
    return whole if features.map_size else min(whole, MAX_OBJECTS)


def _word_vectors(features: FeatureStore, vocabulary: Vocabulary) -> np.ndarray:
    assert features.backbone
    backbone = Backbone.recorded(features.backbone)
    start_tensorflow()
    distinct, places = np.unique(vocabulary.spellings, return_inverse=True)
    return backbone.word_vectors(distinct.tolist())[:, places]


def _with_wrong_images(rows: Rows) -> Rows:
    """Swaps each image for one far off in the list, as neighbours may be alike."""
    images = np.unique(rows.images[rows.labelled])
    places = np.searchsorted(images, rows.images) + len(images) // 2
    return replace(rows, images=images[places % len(images)])


def _read_questions(
    words: list[str],
    as_written: bool,
    kind: AnswerKind,
    layouts: str,
    rows: Rows,
    partners: bool = False,
) -> tuple[list[Question], np.ndarray]:
    """Returns the distinct questions, and each row's place among them.

    Unless `as_written`, they come from the tokens, which lack rare and late words.
    """
    needed = rows.labelled | partners
    places = np.zeros(len(needed), int)
    if as_written and rows.texts is not None:
        written, found = np.unique(rows.texts[needed], return_inverse=True)
        texts = [" ".join(split_words(text)[:_MAX_WORDS]) for text in written]
    else:
        tokens, found = np.unique(rows.tokens[needed], axis=0, return_inverse=True)
        ids = tokens.astype(int) - RESERVED_TOKENS
        texts = [" ".join(words[k] for k in row if k >= 0) for row in ids.tolist()]
    places[needed] = found.ravel()
    asked = np.unique(places[rows.labelled]).tolist()
    parsed = parse_questions([texts[place] for place in asked], kind)
    # Only the encoder reads a partner, so it needs no parse. Any layout will do.
    encoded = (scorer_tokens(text, ()) for text in texts)
    questions = [Question(own, parsed[0].candidates[:1]) for own in encoded]
    for place, question in zip(asked, parsed, strict=True):
        questions[place] = question.narrowed(layouts)
    return questions, places


def _targets(rows: Rows) -> np.ndarray:
    """Returns labels, or labels with credits where several answers earn some."""
    if rows.credited is None or rows.credits is None:
        return rows.answers.astype("int32")
    return np.stack([rows.credited, rows.credits], axis=-1).astype("float32")


def _worlds(features: FeatureStore, images: Sequence[str]) -> dict[str, Any]:
    shape = len(images), count_regions(features), features.depth

    # Both inputs of a batch come from one read.
    @lru_cache(maxsize=1)
    def read(places: tuple[int, ...]) -> np.ndarray:
        return features.read([images[place] for place in places], shape[1])

    vectors = kc.LazyArray(shape, "float32", lambda at: read(tuple(at)))
    present = kc.LazyArray(shape[:2], "float32", lambda at: read(tuple(at)).any(2))
    if 4 * np.prod(shape) > _CACHE_BYTES:
        return {"vectors": vectors, "present": present}
    return {"vectors": vectors[:], "present": present[:]}
