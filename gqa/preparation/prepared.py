"""Prepared data, in memory and as one HDF5 file."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from gqa.formats.stored import StoredFormat
from gqa.text import END_CHARACTER, joined
from keras_constraints.storage import staged_hdf5

FORMAT = StoredFormat("gqa prepared data", 1, "prepare")
SPLITS = ("train", "validation", "test")
UNSEEN = -1
_VOCABULARIES = ("words", "answers", "operations", "images")
_PAIRS = "equivalent", "entails", "implied", "complements"
_TEXTS = "texts", "answer_texts"
_CHUNK_ROWS = 2**20
_COMPRESSION = {"compression": "gzip", "compression_opts": 1, "shuffle": True}


@dataclass(frozen=True)
class Rows:
    """One split: its own questions first, then their partners.

    Attributes:
        ids: Question ids, as UTF-8 bytes.
        images: Positions in `Prepared.images`.
        tokens: Shape (rows, words), padded at the end.
        answers: Positions in `Prepared.answers`, or UNSEEN. Training partners'
            answers are withheld, and so are all UNSEEN.
        labelled: False for partners.
        equivalent: Pairs of rows.
        entails: The pairs that pass the paper's filter, premise first.
        implied: Every listed entailment, for consistency. Empty in training.
        annotated: Whether a row has a program.
        operations: Pairs of a row and a position in `Prepared.operations`.
        texts: The questions as they were written. Older and very large files lack them.
        answer_texts: Held-out rows' answers, which a model may give though they are
            UNSEEN. Files without `texts`, and older ones, lack them.
        credited: For the VQA data set, each row's answers that earn credit, padded
            with UNSEEN. `credits` has how much, from 0 to 1.
        complements: For the VQA data set, its complementary pairs of rows.
    """

    ids: np.ndarray
    images: np.ndarray
    tokens: np.ndarray
    answers: np.ndarray
    labelled: np.ndarray
    equivalent: np.ndarray
    entails: np.ndarray
    implied: np.ndarray
    annotated: np.ndarray
    operations: np.ndarray
    texts: np.ndarray | None = None
    answer_texts: np.ndarray | None = None
    credited: np.ndarray | None = None
    credits: np.ndarray | None = None
    complements: np.ndarray | None = None

    def take(self, rows: np.ndarray, own: np.ndarray) -> "Rows":
        """Keeps these rows. Those outside the mask `own` become mere partners."""
        places = np.full(len(own), -1, "int32")
        places[rows] = np.arange(len(rows))

        def select(name: str, values: np.ndarray) -> np.ndarray:
            if name in _PAIRS:
                pairs = (places[some[own[some[:, 0]]]] for some in pieces(values))
                return np.concatenate([some[some[:, 1] >= 0] for some in pairs])
            if name == "operations":
                steps = values[places[values[:, 0]] >= 0]
                steps[:, 0] = places[steps[:, 0]]
                return steps
            return values[rows]

        columns = vars(self) | {"labelled": own}
        return Rows(**{k: select(k, v) for k, v in columns.items() if v is not None})


def linked(own: np.ndarray, *links: np.ndarray) -> np.ndarray:
    """Returns a mask of the rows that those in the mask `own` link to."""
    found = np.zeros(len(own), bool)
    for pairs in links:
        for some in pieces(pairs):
            found[some[own[some[:, 0]], 1]] = True
    return found


def pieces(array: np.ndarray) -> list[np.ndarray]:
    """Cuts an array into one or more pieces, which keep temporary arrays small."""
    return np.array_split(array, len(array) // _CHUNK_ROWS + 1)


@dataclass(frozen=True)
class Prepared:
    """Vocabularies and splits. The files' `source` was "gqa", "table" or "vqa"."""

    words: list[str]
    answers: list[str]
    operations: list[str]
    images: list[str]
    splits: dict[str, Rows]
    source: str = "gqa"
    na_values: tuple[str, ...] = ()


def write_prepared(path: Path, prepared: Prepared) -> None:
    with staged_hdf5(path) as (file, check):
        FORMAT.stamp(file)
        file.attrs.update(source=prepared.source, na_values=prepared.na_values)
        for name in _VOCABULARIES:
            values = np.array(getattr(prepared, name), object)
            file.create_dataset(name, data=values, dtype=h5py.string_dtype())
        for split, rows in prepared.splits.items():
            for name, array in vars(rows).items():
                if array is None:
                    continue
                if name in _TEXTS:
                    array = np.frombuffer(joined(array.tolist()), "uint8")
                # The library's own guess cuts across rows, which is slow.
                shape = min(len(array), 2**15), *array.shape[1:]
                layout = _COMPRESSION | {"chunks": shape if array.size else True}
                file.create_dataset(f"{split}/{name}", data=array, **layout)
                check()


def read_prepared(path: Path) -> Prepared:
    with FORMAT.open(path) as file:
        try:
            splits = {split: _read_rows(file[split]) for split in SPLITS}
            names = {name: file[name].asstr()[()].tolist() for name in _VOCABULARIES}
        except (KeyError, OSError, TypeError) as error:
            remedy = "Run `python -m gqa prepare` again."
            raise ValueError(f"{path} is damaged: {error}. {remedy}") from None
        source = str(file.attrs.get("source", "gqa"))
        na_values = tuple(file.attrs.get("na_values", ()))
    return Prepared(**names, splits=splits, source=source, na_values=na_values)


def _read_rows(group: h5py.Group) -> Rows:
    arrays = {name: group[name][()] for name in Rows.__annotations__ if name in group}
    for name in arrays.keys() & _TEXTS:
        text = arrays[name].tobytes().decode(errors="surrogateescape")
        arrays[name] = np.array(text.split(END_CHARACTER)[:-1], object)
    return Rows(**arrays)
