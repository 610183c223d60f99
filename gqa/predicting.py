"""Answers the questions of any file, and writes the official JSON."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gqa.features import FeatureStore
from gqa.formats import read_questions
from gqa.outputs import json_stream
from gqa.preparation.table import Codes, as_bytes, in_chunks
from gqa.vocabulary import Vocabulary, read_vocabulary
from keras_constraints.experiments import start_tensorflow
from keras_constraints.storage import staged_file

_BATCH_SIZE, _BATCH_IMAGES = 2048, 64
_DECIMALS = 5


@dataclass(frozen=True)
class _Questions:
    """Sorted by image."""

    ids: np.ndarray
    images: np.ndarray
    tokens: np.ndarray
    balanced: np.ndarray


def predict(
    runs: Sequence[Path],
    question_files: Sequence[Path],
    features: FeatureStore | None,
    out: Path,
    attentions_out: Path | None,
) -> int:
    """Returns the number of questions. Only balanced ones get an attention."""
    vocabulary = _shared_vocabulary(runs)
    _check_features(runs[0], vocabulary, features, attentions_out is not None)
    questions = _read(question_files, vocabulary)
    if features:
        features.check(dict.fromkeys(questions.images))
    start_tensorflow()
    from gqa.network.ensemble import Ensemble, load_run

    model = Ensemble([load_run(folder) for folder in runs])
    with ExitStack() as stack:
        answers, *attentions = (
            stack.enter_context(json_stream(stack.enter_context(staged_file(p)), b"[]"))
            for p in filter(None, (out, attentions_out))
        )
        for rows, images, index in batches_by_image(questions.images):
            regions = None
            if features and vocabulary.regions:
                regions = features.read(images.tolist(), vocabulary.regions.count)
            scores, *weights = model(questions.tokens[rows], regions, index)
            answers.extend(
                [
                    {"questionId": key.decode(), "prediction": vocabulary.answers[best]}
                    for key, best in zip(
                        questions.ids[rows], scores.argmax(-1), strict=True
                    )
                ]
            )
            if attentions and features:
                for place, image in enumerate(images):
                    kept = questions.balanced[rows] & (index == place)
                    keys = questions.ids[rows][kept]
                    maps = _maps(image, keys, weights[0][kept], features)
                    attentions[0].extend(list(maps))
    return len(questions.ids)


def _shared_vocabulary(runs: Sequence[Path]) -> Vocabulary:
    vocabulary = read_vocabulary(runs[0])
    for folder in runs[1:]:
        if read_vocabulary(folder) != vocabulary:
            raise ValueError(
                f"{runs[0]} and {folder} differ in their words, answers or features. "
                "Average only runs that were trained on the same data."
            )
    return vocabulary


def _check_features(
    run: Path, vocabulary: Vocabulary, features: FeatureStore | None, attends: bool
) -> None:
    trained = vocabulary.regions
    if trained is None:
        if features or attends:
            raise ValueError(f"{run} is blind. Leave out --features and --attentions.")
    elif features is None:
        raise ValueError(f"{run} was trained with images. Pass --features.")
    elif (features.depth, features.map_size) != (trained.depth, trained.map_size):
        found, wanted = (
            f"{'spatial' if kind.map_size else 'object'} features of size {kind.depth}"
            for kind in (features, trained)
        )
        raise ValueError(f"{features.path} has {found}. Give {run} its {wanted}.")


def _read(paths: Sequence[Path], vocabulary: Vocabulary) -> _Questions:
    images, chunks = Codes(), []
    for path in paths:
        for chunk in in_chunks(read_questions(path)):
            keys, records = zip(*chunk, strict=True)
            chunks.append(
                (
                    as_bytes(keys),
                    images.encode(record.image for record in records),
                    vocabulary.encode(record.question for record in records),
                    np.array([record.is_balanced for record in records]),
                )
            )
    if not chunks:
        raise ValueError(f"{paths[0]} holds no questions. Name another file.")
    ids, codes, tokens, balanced = map(np.concatenate, zip(*chunks, strict=True))
    rows = np.unique(ids, return_index=True)[1]
    rows = rows[np.argsort(codes[rows], kind="stable")]
    names = np.array(list(images), object)
    return _Questions(ids[rows], names[codes[rows]], tokens[rows], balanced[rows])


def batches_by_image(
    images: np.ndarray,
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Of rows sorted by image: a batch, its images, and each row's index in those."""
    is_first = np.append(True, images[1:] != images[:-1])
    distinct, numbers, start = images[is_first], np.cumsum(is_first) - 1, 0
    while start < len(images):
        first = numbers[start]
        stop = min(start + _BATCH_SIZE, np.searchsorted(numbers, first + _BATCH_IMAGES))
        index = (numbers[start:stop] - first).astype("int32")
        yield slice(start, stop), distinct[first : first + index[-1] + 1], index
        start = int(stop)


def _maps(
    image: str, keys: np.ndarray, attention: np.ndarray, features: FeatureStore
) -> Iterator[dict[str, Any]]:
    side, count = features.map_size, attention.shape[1]
    boxes = np.empty((0, 4)) if side else features.boxes(image)[:count]
    for key, weights in zip(keys, attention.astype(float), strict=True):
        if side:
            # Features go row by row, but the official map's first index is horizontal.
            cells = weights.reshape(side, side).T
        else:
            cells = np.column_stack([boxes, weights[: len(boxes)]])
        yield {"questionId": key.decode(), "attention": cells.round(_DECIMALS).tolist()}
