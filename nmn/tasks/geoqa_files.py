"""Reads GeoQA's environments. Their logical forms are never read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nmn.layouts.expressions import read_candidate
from nmn.layouts.layout import EXISTS, Layout
from nmn.layouts.phrases import name_key, split_words
from nmn.tasks.text_files import located, read_lines

LOCATIONS, FACTS = "locations.txt", "world.txt"
QUESTIONS, CANDIDATES = "training.txt", "training.sps"
_RELATION_SUFFIX = "-rel"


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
    questions, answers = read_questions(path, facts)
    if not questions:
        raise ValueError(f"{path} holds no questions. Add `question;name,name` lines.")
    return Environment(folder, facts, questions, answers)


def read_questions(
    path: Path, facts: Facts, with_labels: bool = False
) -> tuple[list[str], list[Any]]:
    """Reads questions and answers: sets, or `with_labels` also yes, no or a count."""
    labels = {"yes", "no", *map(str, range(len(facts.names) + 1))}
    labels = labels - set(map(name_key, facts.names)) if with_labels else set()
    questions, answers = [], list[Any]()
    for number, line in read_lines(path):
        with located(path, number):
            question, *fields = line.split(";")
            if not fields or not split_words(question):
                raise ValueError(
                    f"{line!r} is not `question;name,name`. An empty answer still "
                    "needs the semicolon."
                )
            questions.append(question)
            if (label := name_key(fields[0])) in labels:
                answers.append(label)
            else:
                answers.append({_entity(n, facts.names) for n in _items(fields[0])})
    return questions, answers


def read_facts(folder: Path) -> Facts:
    facts, path = Facts(_read_names(folder / LOCATIONS), {}, {}), folder / FACTS
    for number, line in read_lines(path):
        with located(path, number):
            _add_fact(facts, line)
    if not facts.categories and not facts.relations:
        raise ValueError(f"{path} holds no facts. Add lines like `*city;Paris,Lyon`.")
    return facts


def read_candidates(environment: Environment, quantified: bool) -> list[list[Layout]]:
    """Reads the candidates that the authors' code keeps, the fullest first."""
    path = environment.folder / CANDIDATES
    if not path.exists():
        raise ValueError(f"{path} does not exist. Add it, or use --candidates parser.")
    lines, found = read_lines(path), []
    if len(lines) != len(environment.questions):
        raise ValueError(
            f"{path} has {len(lines)} lines for {len(environment.questions)} "
            f"questions. Give one line for each question of {QUESTIONS}."
        )
    keys = set(map(name_key, environment.facts.names))
    for number, line in lines:
        with located(path, number):
            layouts = [read_candidate(text, keys) for text in _items(line, ";")]
            layouts = layouts[-2:] if quantified else layouts[::-1]
            kept = [c for c in layouts if quantified or c.module != EXISTS][:8]
            if not kept:
                raise ValueError("there is no layout without `exists`. Add one.")
            found.append(kept)
    return found


def _read_names(path: Path) -> list[str]:
    names: dict[str, str] = {}
    for number, line in read_lines(path):
        name = line.split(";")[0].strip()
        with located(path, number):
            if not name_key(name) or name_key(name) in names:
                raise ValueError(f"{name!r} is empty or repeated. Give a new name.")
        names[name_key(name)] = name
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
    if name_key(name) not in keys:
        raise ValueError(f"{name!r} is not in {LOCATIONS}. {_remedy(name, names)}")
    return keys.index(name_key(name))


def _remedy(unknown: str, names: list[str]) -> str:
    if "#" in unknown:
        return f"Pairs belong to a relation, whose name ends in `{_RELATION_SUFFIX}`."
    if name_key(unknown) in ("yes", "no"):
        return "For yes, list the entities that make it true, and for no, none."
    if any(name.startswith(f"{unknown},") for name in names):
        return "In a list, write a name without its comma."
    return "Add it, or correct it."
