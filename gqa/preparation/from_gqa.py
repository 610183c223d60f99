"""Prepares GQA's files: each split's questions, and the partners that they link to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gqa.formats import read_questions
from gqa.formats.json_files import locate
from gqa.formats.questions import Batch, in_batches, read_batches
from gqa.outputs import warn
from gqa.preparation.building import PARTNER, Settings, build, hold_out
from gqa.preparation.prepared import SPLITS, Prepared
from gqa.preparation.table import ABSENT, RELATIONS, IdIndex, QuestionTable

_Links = tuple[np.ndarray, np.ndarray]


class _File(NamedTuple):
    path: Path
    split: str
    end: int


def prepare_gqa(
    sources: Mapping[str, Sequence[Path]],
    partner_files: Sequence[Path],
    settings: Settings,
    read: Callable[[Path], Iterable[Batch]] = read_batches,
) -> Prepared:
    """Prepares all splits. One without files is held out from the training images."""
    table, files = QuestionTable(settings.max_words), []
    for split, paths in sources.items():
        for path in paths:
            _add_file(table, path, read(path))
            files.append(_File(path, split, table.num_rows))
    index = IdIndex(table.column("ids"))
    _check_distinct(table, index, files)
    counts = np.diff([0, *(file.end for file in files)])
    splits = np.repeat([SPLITS.index(file.split) for file in files], counts)
    absent = [name for name in SPLITS if not sources.get(name)]
    remedy = f"Pass {' and '.join(f'--{name}' for name in absent)}."
    splits = hold_out(splits, table.column("images"), absent, settings.seed, remedy)
    _warn_of_shared_images(splits, table.column("images"))

    searched = all_files(partner_files, [file.path for file in files])
    if _read_partners(table, index, searched):
        index = IdIndex(table.column("ids"))
    links = {name: _resolve(table.links.pop(name), index) for name in RELATIONS}
    _warn_of_lost_links(files, links, searched)
    pairs = {name: kept for name, (kept, _) in links.items()}
    # Their memory is needed for building.
    del index, links
    splits = np.pad(splits, (0, table.num_rows - len(splits)), constant_values=PARTNER)
    return build(table, splits, pairs, settings)


def _add_file(table: QuestionTable, path: Path, batches: Iterable[Batch]) -> None:
    start = table.num_rows
    table.extend(batches, with_links=True)
    if table.num_rows == start:
        raise ValueError(f"{path} holds no questions. Name another file.")
    for row in np.flatnonzero(table.column("answers") == 0)[:1]:
        key = table.column("ids")[row].decode()
        remedy = "Files without answers go straight to `predict`."
        raise ValueError(f"{path}: question {key!r} has no answer. {remedy}")


def _check_distinct(table: QuestionTable, index: IdIndex, files: list[_File]) -> None:
    if rows := index.first_repeat():
        first, second = (next(f.path for f in files if row < f.end) for row in rows)
        raise ValueError(
            f"Question {table.column('ids')[rows[0]].decode()!r} is in {first} and "
            f"again in {second}. Give each question once; pass files that only "
            "supply partners with --all."
        )


def _warn_of_shared_images(splits: np.ndarray, images: np.ndarray) -> None:
    trained = np.unique(images[splits == 0])
    for code, name in list(enumerate(SPLITS))[1:]:
        if count := len(np.intersect1d(trained, images[splits == code])):
            problem = f"{count:,} {name} image(s) also occur in training"
            warn(f"{problem}, which inflates scores. Split the questions by image.")


def all_files(given: Sequence[Path], sources: Sequence[Path]) -> list[Path]:
    """Returns the files of partners: the given ones, and those beside the sources."""
    for path in given:
        if locate(path) is None:
            raise ValueError(f"--all: {path} does not exist. Check the path.")
    balanced = (path for path in sources if "balanced" in path.name)
    beside = (path.with_name(path.name.replace("balanced", "all")) for path in balanced)
    found = filter(None, map(locate, [*given, *beside]))
    return list({path.resolve(): path for path in found}.values())


def _read_partners(table: QuestionTable, index: IdIndex, paths: list[Path]) -> bool:
    """Adds the questions that links lead to. Returns whether any were found."""
    wanted: set[str] = set()
    for chunks in table.links.values() if paths else ():
        for _, ids in chunks:
            wanted.update(map(bytes.decode, ids[index.find(ids) == ABSENT].tolist()))
    start = table.num_rows
    for path in paths:
        if wanted:
            # Removing an id keeps a second file from supplying it again.
            records = read_questions(path, wanted)
            once = (record for record in records if not wanted.discard(record[0]))  # type: ignore[func-returns-value]
            table.extend(in_batches(once), with_links=False)
    return table.num_rows > start


def _resolve(chunks: list[tuple[np.ndarray, np.ndarray]], index: IdIndex) -> _Links:
    """Returns the links as pairs of rows, and the sources of those that are lost."""
    pairs, lost = [], []
    # Each chunk is freed as it is used: all of GQA has 70 million links.
    chunks.reverse()
    while chunks:
        rows, ids = chunks.pop()
        targets = index.find(ids)
        pairs.append(np.column_stack([rows, targets])[targets != ABSENT])
        lost.append(rows[targets == ABSENT])
    return np.concatenate(pairs), np.concatenate(lost)


def _warn_of_lost_links(
    files: list[_File], links: dict[str, _Links], searched: list[Path]
) -> None:
    def per_file(rows: np.ndarray) -> np.ndarray:
        return np.diff([0, *(np.count_nonzero(rows < file.end) for file in files)])

    gone = {name: per_file(rows) for name, (_, rows) in links.items()}
    kept = {name: per_file(pairs[:, 0]) for name, (pairs, _) in links.items()}
    for place, file in enumerate(files):
        if not any(counts[place] for counts in gone.values()):
            continue
        counted = ((name, gone[name][place], kept[name][place]) for name in RELATIONS)
        shares = " and ".join(f"{n:,} of {n + m:,} {name}" for name, n, m in counted)
        home = "the split's <split>_all_questions.json"
        for tier in filter(file.path.name.startswith, ("train", "testdev", "val")):
            home = f"{tier}_all_questions" + ("/" if tier == "train" else ".json")
        where = f"Their questions are in {home}, from questions1.2.zip;"
        if searched:
            names = ", ".join(map(str, searched))
            where = f"They are not in {names}; check that {home} is complete, and"
        warn(f"{file.path}: lost {shares} links. {where} pass it with --all.")
