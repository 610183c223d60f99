"""Answers the questions of any file, and writes the official JSON."""

import functools
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import keras_constraints as kc
from gqa.asking import open_model
from gqa.features import FeatureStore
from gqa.formats import read_questions
from gqa.formats.json_files import in_chunks
from gqa.formats.questions import is_table
from gqa.formats.vqa import is_vqa
from gqa.outputs import json_stream, warn
from gqa.preparation.table import Codes
from gqa.text import as_bytes
from gqa.vocabulary import Vocabulary
from keras_constraints.experiments import start_tensorflow
from keras_constraints.progress import progress
from keras_constraints.storage import staged_file

_BATCH_SIZE, _BATCH_IMAGES, _CHUNK_ROWS = 2048, 64, 20_000
_DECIMALS = 5


def predict(
    runs: Sequence[str],
    question_files: Sequence[Path],
    features: FeatureStore | None,
    outputs: Sequence[Path],
    reconcile: bool,
    table_options: dict[str, Any],
) -> int:
    """Writes the answers, and to any second output the attention. Returns the count."""
    vocabulary, untrained = open_model(runs[0], features)
    for folder in runs[1:]:
        if untrained or open_model(folder)[0] != vocabulary:
            raise ValueError(
                f"{runs[0]} and {folder} differ in their words, answers or features. "
                "Average only runs that were trained on the same data."
            )
    _check_features(runs[0], vocabulary, features, attends=len(outputs) > 1)
    if any(map(is_table, question_files)) and not table_options.get("na_values"):
        table_options["na_values"] = vocabulary.na_values
    columns = _read(question_files, vocabulary, reconcile, table_options)
    (ids, row_images, tokens, balanced, classes), num_changed = columns, 0
    if classes is not None and np.diff(classes).all():
        warn(
            "No two of these questions are listed as equivalent, so --reconcile "
            'changes nothing. Give an "all" file of train, val or testdev.'
        )
    if features:
        features.check(dict.fromkeys(row_images))
    start_tensorflow()
    from gqa.network.networks import load_network

    folders = [] if untrained else [*map(Path, runs)]
    network = load_network(vocabulary, folders, untrained)
    entry = functools.partial(_entry, all(map(is_vqa, question_files)))
    with ExitStack() as stack:
        files = (stack.enter_context(staged_file(path)) for path in outputs)
        write, *write_maps = (stack.enter_context(json_stream(f, b"[]")) for f in files)
        bar = stack.enter_context(progress("Answering", total=len(ids)))
        for rows, images, index in batches_by_image(row_images, classes):
            bar.update(len(index))
            regions = None
            if features and vocabulary.corrects_blip:
                regions = features.read_states(images.tolist())
            elif features and vocabulary.regions:
                regions = features.read(images.tolist(), vocabulary.regions.count)
            names, scores, *weights = network.answer(tokens[rows], regions, index)
            choices = scores.argmax(-1)
            if classes is not None:
                alone, choices = choices, _shared_choices(scores, classes[rows])
                num_changed += (choices != alone).sum()
            answers = (names[best] for best in choices)
            write([*map(entry, map(bytes.decode, ids[rows]), answers)])
            if write_maps and features:
                for place, image in enumerate(images):
                    kept = balanced[rows] & (index == place)
                    maps = _maps(image, ids[rows][kept], weights[0][kept], features)
                    write_maps[0]([*maps])
    if classes is not None:
        sizes = np.bincount(classes)
        print(
            f"Reconciling changed the answers of {num_changed:,} of the "
            f"{sizes[sizes > 1].sum():,} questions that have an equivalent.",
            file=sys.stderr,
        )
    return len(ids)


def _entry(for_vqa: bool, key: str, answer: str) -> dict[str, Any]:
    if not for_vqa:
        return {"questionId": key, "prediction": answer}
    is_number = key.isdecimal() and str(int(key)) == key
    return {"question_id": int(key) if is_number else key, "answer": answer}


def _shared_choices(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Chooses for each row the answer with the best mean score in its class."""
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    totals = np.add.reduceat(scores, starts, dtype="float64")
    return totals.argmax(-1)[classes - classes[0]]


def _check_features(
    run: str, vocabulary: Vocabulary, features: FeatureStore | None, attends: bool
) -> None:
    trained, found = vocabulary.regions, features.backbone if features else None
    if trained is None:
        if features or attends:
            raise ValueError(f"{run} is blind. Leave out --features and --attentions.")
    elif features is None:
        raise ValueError(f"{run} looks at images. Pass --features.")
    elif not (known.fits(found) if (known := trained.backbone) else found is None):
        made, needed = found or "a detector", known or "a detector"
        raise ValueError(
            f"{features.path} was made with {made}, and {run} takes features "
            f"from {needed}. Give features from the same network."
        )
    elif (features.depth, features.map_size) != (trained.depth, trained.map_size):
        given, wanted = (
            f"{'spatial' if kind.map_size else 'object'} features of size {kind.depth}"
            for kind in (features, trained)
        )
        raise ValueError(f"{features.path} has {given}. Give {run} its {wanted}.")


def _read(
    paths: Sequence[Path], vocabulary: Vocabulary, reconcile: bool, options: dict
) -> tuple[Any, ...]:
    """Returns columns of questions, sorted by image and any class of equivalents."""
    images, chunks = Codes(), []
    for number, path in enumerate(paths):
        for chunk in in_chunks(read_questions(path, **options), _CHUNK_ROWS):
            keys, records = zip(*chunk, strict=True)
            others = [
                [other for other in record.equivalent if reconcile and other != key]
                for key, record in chunk
            ]
            columns = (
                as_bytes(keys),
                np.full(len(keys), number, "int32"),
                np.array([hash((one.question, one.image)) for one in records]),
                images.encode(record.image for record in records),
                vocabulary.encode(record.question for record in records),
                np.array([record.is_balanced for record in records]),
                np.fromiter(map(len, others), "int32"),
                as_bytes(itertools.chain.from_iterable(others)),
            )
            chunks.append(columns)
    if not chunks:
        raise ValueError(f"{paths[0]} holds no questions. Name another file.")
    ids, files, contents, codes, tokens, balanced, counts, listed = map(
        np.concatenate, zip(*chunks, strict=True)
    )
    _, rows, places = np.unique(ids, return_index=True, return_inverse=True)
    for row in np.flatnonzero(contents != contents[rows[places]])[:1]:
        raise ValueError(
            f"The id {ids[row].decode()!r} stands for different questions in "
            f"{paths[files[rows[places[row]]]]} and {paths[files[row]]}. Give each "
            "question its own id, in a table's id column, or predict each file alone."
        )
    classes = _classes(ids, codes, counts, listed) if reconcile else None
    order = codes if classes is None else classes
    rows = rows[np.argsort(order[rows], kind="stable")]
    names = np.array(list(images), object)[codes[rows]]
    classes = None if classes is None else classes[rows]
    return ids[rows], names, tokens[rows], balanced[rows], classes


def _classes(
    ids: np.ndarray, images: np.ndarray, counts: np.ndarray, listed: np.ndarray
) -> np.ndarray:
    """Numbers the rows' classes of equivalents, so that an image's are adjacent.

    Each row lists `counts` of the ids in `listed`. Those are looked for on its own
    image only, and two rows that list the same absent question are equivalent too.
    """
    sources = np.arange(len(ids)).repeat(counts)
    names, numbers = np.unique(np.concatenate([ids, listed]), return_inverse=True)
    owners = np.concatenate([images, images[sources]]).astype("int64")
    keys, nodes = np.unique(owners * len(names) + numbers, return_inverse=True)
    own, others = np.split(nodes, [len(ids)])
    pairs = np.column_stack([own[sources], others])
    classes = kc.Relations(len(keys), equivalent=pairs).classes[own]
    return np.unique(owners[: len(ids)] * len(keys) + classes, return_inverse=True)[1]


def batches_by_image(
    images: np.ndarray, classes: np.ndarray | None = None
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yields slices of rows sorted by image, their images, and the rows' index.

    A batch never ends within one of the ascending `classes`.
    """
    is_first = np.append(True, images[1:] != images[:-1])
    distinct, numbers, start = images[is_first], np.cumsum(is_first) - 1, 0
    while start < len(images):
        first = numbers[start]
        stop = min(start + _BATCH_SIZE, np.searchsorted(numbers, first + _BATCH_IMAGES))
        if classes is not None:
            stop = np.searchsorted(classes, classes[stop - 1], "right")
        index = (numbers[start:stop] - first).astype("int32")
        yield slice(start, stop), distinct[first : first + index[-1] + 1], index
        start = int(stop)


def _maps(
    image: str, keys: np.ndarray, attention: np.ndarray, features: FeatureStore
) -> Iterator[dict[str, Any]]:
    count = attention.shape[1]
    side = features.map_size and math.isqrt(count)
    boxes = np.empty((0, 4)) if side else features.boxes(image)[:count]
    for key, weights in zip(keys, attention.astype(float), strict=True):
        if side:
            # Features go row by row, but the official map's first index is horizontal.
            cells = weights.reshape(side, side).T
        else:
            cells = np.column_stack([boxes, weights[: len(boxes)]])
        yield {"questionId": key.decode(), "attention": cells.round(_DECIMALS).tolist()}
