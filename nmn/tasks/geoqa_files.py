"""Reads knowledge bases in GeoQA's format. Their logical forms are never read."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nmn.layouts import layout as layouts
from nmn.layouts.layout import AND, EXISTS, INVERSE, Layout
from nmn.layouts.phrases import name_key, split_words
from nmn.tasks.text_files import parse_lines, read_expression, read_lines
from nmn.world import World

LOCATIONS, FACTS = "locations.txt", "world.txt"
QUESTIONS, CANDIDATES = "training.txt", "training.sps"
_RELATION_SUFFIX = "-rel"
# The authors' channels, in their order. No file lists `capital` as a category.
_CATEGORIES = "city state park island beach ocean lake forest major peninsula capital"
_RELATIONS = "in north south east west border"


@dataclass(frozen=True)
class Facts:
    """Entities are positions in `names`. Pairs keep the file's order."""

    names: list[str]
    categories: dict[str, list[int]]
    relations: dict[str, list[tuple[int, int]]]


@dataclass(frozen=True)
class Environment:
    folder: Path
    facts: Facts
    questions: list[str]
    answers: list[set[int]]


def read_environments(folder: Path) -> list[Environment]:
    """Reads the environments in `folder`, or in its `environments/`."""
    inner = folder / "environments"
    found = sorted((inner if inner.is_dir() else folder).glob("[!.]*/"))
    found = [path for path in found if any(path.glob("*.txt"))]
    if len(found) < 2:
        raise ValueError(
            f"{folder} does not hold two or more environments. Pass the folder of "
            f"GeoQA, in which each has a folder with {LOCATIONS}, {FACTS} and "
            f"{QUESTIONS}."
        )
    return [read_environment(path) for path in found]


def read_environment(folder: Path) -> Environment:
    facts, path = read_facts(folder), folder / QUESTIONS
    if not (pairs := read_questions(path, facts)):
        raise ValueError(f"{path} holds no questions. Add `question;name,name` lines.")
    return Environment(folder, facts, *map(list, zip(*pairs, strict=True)))


def read_questions(
    path: Path, facts: Facts, with_labels: bool = False
) -> list[tuple[str, Any]]:
    """Reads questions and answers: sets, or `with_labels` also yes, no or a count."""
    labels = {"yes", "no", *map(str, range(len(facts.names) + 1))}
    labels = labels - set(map(name_key, facts.names)) if with_labels else set()

    def parse(line: str) -> tuple[str, set[int] | str]:
        question, *fields = line.split(";")
        if not fields or not split_words(question):
            raise ValueError(
                f"{line!r} is not `question;name,name`. An empty answer still needs "
                "the semicolon."
            )
        if (label := name_key(fields[0])) in labels:
            return question, label
        return question, {_entity(name, facts.names) for name in _items(fields[0])}

    return parse_lines(path, parse)


def read_facts(folder: Path) -> Facts:
    facts, path = Facts(_read_names(folder / LOCATIONS), {}, {}), folder / FACTS
    parse_lines(path, lambda line: _add_fact(facts, line))
    if not facts.categories and not facts.relations:
        raise ValueError(f"{path} holds no facts. Add lines like `*city;Paris,Lyon`.")
    return facts


def read_candidates(environment: Environment, quantified: bool) -> list[list[Layout]]:
    """Reads the candidates that the authors' code keeps, the fullest first."""
    path = environment.folder / CANDIDATES
    if not path.exists():
        raise ValueError(f"{path} does not exist. Add it, or use --candidates parser.")
    if len(lines := read_lines(path)) != len(environment.questions):
        raise ValueError(
            f"{path} has {len(lines)} lines for {len(environment.questions)} "
            f"questions. Give one line for each question of {QUESTIONS}."
        )
    keys = set(map(name_key, environment.facts.names))

    def parse(line: str) -> list[Layout]:
        listed = [read_candidate(text, keys) for text in _items(line, ";")]
        if quantified and listed:
            return listed[-2:]
        if kept := [layout for layout in listed[::-1] if layout.module != EXISTS]:
            return kept[:8]
        raise ValueError("there is no layout without `exists`. Add one.")

    return parse_lines(path, parse)


def read_candidate(text: str, names: Collection[str]) -> Layout:
    """Reads a layout. A leaf in `names` is a lookup, and an unknown head a relate."""

    def convert(part: Any) -> Layout:
        match part:
            case str():
                return layouts.lookup(part) if part in names else layouts.find(part)
            case [str(head), *inputs] if inputs and head != EXISTS:
                joined = layouts.conjoin(map(convert, inputs))
                return joined if head == AND else layouts.relate(head, joined)
        raise ValueError(
            f"{text!r} is not a layout. Write one like (exists (and city (in texas))), "
            "with `exists` outermost or not at all."
        )

    match read_expression(text):
        case [head, body] if head == EXISTS:
            layout = layouts.exists(convert(body))
        case body:
            layout = convert(body)
    if not layout.fits():
        raise ValueError(f"{text!r} is too large. {layouts.SIZE_LIMIT}")
    return layout


def list_channels(facts: Iterable[Facts], features: str) -> tuple[list[str], list[str]]:
    """Lists the categories and the relations, for "reference" or "full"."""
    if features == "reference":
        return _CATEGORIES.split(), _RELATIONS.split()
    facts = list(facts)
    categories = sorted({name for own in facts for name in own.categories})
    relations = sorted({name for own in facts for name in own.relations})
    if not categories or not relations:
        raise ValueError(
            "The worlds need at least one category and one relation among them. Add "
            "lines like `*city;Paris` and `*in-rel;Paris#France` to a world.txt."
        )
    return categories, [*relations, *(name + INVERSE for name in relations)]


def make_world(facts: Facts, categories: list[str], relations: list[str]) -> World:
    """Encodes facts. A relation with no channel for its inverse holds that as -1."""
    size = len(facts.names)
    vectors = np.zeros((size, len(categories)))
    for channel, name in enumerate(categories):
        vectors[facts.categories.get(name, []), channel] = 1
    links = np.zeros((len(relations), size, size))
    for channel, name in enumerate(relations):
        for first, second in facts.relations.get(name, []):
            links[channel, first, second] = 1
            if name + INVERSE in relations:
                links[relations.index(name + INVERSE), second, first] = 1
            else:
                links[channel, second, first] = -1
    return World(vectors, facts.names, links)


def _read_names(path: Path) -> list[str]:
    names: dict[str, str] = {}

    def add(line: str) -> None:
        name = line.split(";")[0].strip()
        if not name_key(name) or name_key(name) in names:
            raise ValueError(f"{name!r} is empty or repeated. Give a new name.")
        names[name_key(name)] = name

    parse_lines(path, add)
    if not names:
        raise ValueError(f"{path} names no entities. List one on each line.")
    return list(names.values())


def _add_fact(facts: Facts, line: str) -> None:
    predicate, *fields = line.rstrip(";").split(";")
    if not predicate.startswith("*") or ";" not in line or len(fields) > 1:
        raise ValueError(f"{line!r:.60} is not `*predicate;item,item`. Correct it.")
    predicate, items = predicate[1:].strip().casefold(), _items("".join(fields))
    if not predicate.endswith(_RELATION_SUFFIX):
        members = facts.categories.setdefault(predicate, [])
        members.extend(_entity(name, facts.names) for name in items)
        return
    pairs = facts.relations.setdefault(predicate.removesuffix(_RELATION_SUFFIX), [])
    for item in items:
        if item.count("#") != 1:
            raise ValueError(f"{item!r} is not a pair. Write it as `name#name`.")
        first, second = (_entity(name, facts.names) for name in item.split("#"))
        pairs.append((first, second))


def _items(field: str, separator: str = ",") -> list[str]:
    return [item.strip() for item in field.split(separator) if item.strip()]


def _entity(name: str, names: list[str]) -> int:
    keys = list(map(name_key, names))
    if name_key(name) in keys:
        return keys.index(name_key(name))
    remedy = "Add it, or correct it."
    if "#" in name:
        remedy = f"Pairs belong to a relation, whose name ends in `{_RELATION_SUFFIX}`."
    elif name_key(name) in ("yes", "no"):
        remedy = "For yes, list the entities that make it true, and for no, none."
    elif any(known.startswith(f"{name},") for known in names):
        remedy = "In a list, write a name without its comma."
    raise ValueError(f"{name!r} is not in {LOCATIONS}. {remedy}")
