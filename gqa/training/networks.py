"""What a task needs of each model: its inputs, its vocabulary and how it is built."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import keras_constraints as kc
from gqa.features.store import BackboneId
from gqa.network import butd, compact
from gqa.network.reading import MAX_WORDS, Reader, learn_terms
from gqa.photographs.backbone import full_name
from gqa.preparation.prepared import Prepared, Rows
from gqa.text import PADDING, RESERVED
from gqa.training.recipes import CompactRecipe, Recipe
from gqa.vocabulary import Reading, Regions, Vocabulary

# So many training images' regions give the features' mean and spread.
_SAMPLE_IMAGES = 256


class Network(NamedTuple):
    """`inputs` holds each split's `x`, and `build` returns a new encoder and head."""

    vocabulary: Vocabulary
    inputs: dict[str, Any]
    build: Callable[[], tuple[Any, Any]]


def butd_network(
    data: Prepared,
    chosen: dict[str, Rows],
    images: dict[str, kc.SharedArray],
    regions: Regions | None,
    recipe: Recipe,
) -> Network:
    def build() -> tuple[Any, Any]:
        depth, width = regions.depth if regions else None, recipe.width
        return (
            butd.build_encoder(RESERVED + len(data.words), recipe.word_size, width),
            butd.build_head(width, depth, len(data.answers)),
        )

    # Columns that hold only padding would cost the GRU a step each.
    filled = np.any([(r.tokens != PADDING).any(0) for r in chosen.values()], axis=0)
    inputs: dict[str, Any] = {}
    for name, rows in chosen.items():
        tokens = rows.tokens[:, : max(filled.sum(), 1)].astype("int32")
        inputs[name] = (tokens, images[name]) if images else tokens
    known = Vocabulary(data.words, data.answers, len(filled), regions, data.na_values)
    return Network(known, inputs, build)


def compact_network(
    data: Prepared,
    chosen: dict[str, Rows],
    images: dict[str, kc.SharedArray],
    regions: Regions | None,
    recipe: CompactRecipe,
) -> Network:
    texts = {name: r.texts for name, r in chosen.items() if r.texts is not None}
    if not texts:
        raise ValueError(
            "The compact model needs the questions' text, which this prepared file "
            "lacks. Run `prepare` again, on at most a million questions."
        )
    pretrained = BackboneId(full_name(recipe.encoder), "") if recipe.encoder else None
    terms, width = learn_terms(texts["train"]), recipe.width
    reader, inputs = Reader(terms, data.answers, pretrained), {}
    for name in chosen:
        own, mentions = reader.arrays(texts[name])
        inputs[name] = (own, images[name], mentions) if images else (own, mentions)
    vectors = meanings = sample = None
    if pretrained and reader.encoder:
        pretrained = BackboneId(pretrained.name, reader.encoder.digest)
        vectors = inputs["train"][0][1]
        (_, meanings), _ = reader.arrays(np.array(data.answers, object))
    if images:
        places = np.unique(images["train"].places)
        sample = images["train"].source[places[:: len(places) // _SAMPLE_IMAGES + 1]]
        sample = sample[sample.any(axis=-1)]

    def build() -> tuple[Any, Any]:
        return (
            compact.build_encoder(len(terms), vectors, width),
            compact.build_head(width, regions, sample, len(data.answers), meanings),
        )

    vocabulary = Vocabulary(
        terms, data.answers, MAX_WORDS, regions, data.na_values, Reading(pretrained)
    )
    return Network(vocabulary, inputs, build)
