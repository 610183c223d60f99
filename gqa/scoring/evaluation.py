"""Computes every metric of GQA that the files allow, and lays them out."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import msgspec
import numpy as np

from gqa.formats import Question
from gqa.formats.json_files import read_members
from gqa.formats.predictions import read_attentions, read_predictions
from gqa.formats.questions import read_batches
from gqa.outputs import warn

_COMMON_ATTRIBUTES = ("color", "material", "shape")
_UNCOUNTED_STEPS = ("exist", "query: name", "choose name")
_METRICS = (
    "binary open accuracy consistency validity plausibility grounding distribution"
)
_TABLES = {
    "structural": "structural type",
    "semantic": "semantic type",
    "steps": "steps number",
    "words": "words number",
}
Extent = Annotated[float, msgspec.Meta(gt=0)]


class Unavailable(Exception):
    """A metric cannot be computed from these files. The message says why."""


def _percent(scores: Iterable[float], if_none: str) -> float:
    if not (values := list(scores)):
        raise Unavailable(if_none)
    return 100 * fmean(values)


class SceneObject(msgspec.Struct, gc=False):
    """A box in pixels, measured from the top left."""

    x: float
    y: float
    w: float
    h: float
    name: str = ""
    attributes: tuple[str, ...] = ()


class Scene(msgspec.Struct, gc=False):
    width: Extent
    height: Extent
    objects: dict[str, SceneObject]


class Choices(msgspec.Struct, gc=False):
    valid: tuple[str, ...]
    plausible: tuple[str, ...]


@dataclass
class Evaluation:
    """Scores the balanced questions. `map_size` is None for attention on objects."""

    questions: Path
    predictions: Path
    choices: Path | None = None
    scenes: Path | None = None
    attentions: Path | None = None
    map_size: int | None = 7
    require_consistency: bool = False
    normalize: bool = False

    def run(self, **table_options: Any) -> dict[str, Any]:
        """Returns each metric by name, or None with a reason under "unavailable"."""
        self._read_questions(table_options)
        scored, gold = self._scored, self._gold
        listed = {k: [o for o in q.entailed or () if o != k] for k, q in scored.items()}
        links = {key: [o for o in some if o in gold] for key, some in listed.items()}
        self._read_predictions(set(scored).union(*links.values()))
        self._hits = [*map(self._is_right, scored)]
        measures: dict[str, Callable[[], Any]] = {
            "binary": partial(self._accuracy_by_form, is_open=False),
            "open": partial(self._accuracy_by_form, is_open=True),
            "accuracy": partial(_percent, self._hits, ""),
            "consistency": partial(self._consistency, links),
            "validity": partial(self._within_choices, "valid"),
            "plausibility": partial(self._within_choices, "plausible"),
            "grounding": self._grounding,
            "distribution": self._distribution,
            **{name: partial(self._breakdown, name) for name in _TABLES},
        }
        results: dict[str, Any] = {}
        reasons = {}
        for name, measure in measures.items():
            try:
                results[name] = measure()
            except Unavailable as reason:
                results[name], reasons[name] = None, str(reason)
        present, total = (sum(map(len, found.values())) for found in (links, listed))
        share = 100 * present / total if total else None
        counts = {"present": present, "listed": total, "share": share}
        results |= {"questions": len(scored), "links": counts}
        return results | {"unavailable": reasons}

    def _read_questions(self, table_options: dict[str, Any]) -> None:
        """Reads the balanced questions, which are scored, and the answers to all."""
        path, scored, gold = self.questions, {}, {}
        for keys, questions in read_batches(path, **table_options):
            for key, question in zip(keys, questions, strict=True):
                if question.answer is None:
                    raise ValueError(
                        f"{path}: question {key!r} has no answer. Only the GQA server "
                        "can score test, challenge and submission files; use val or "
                        "testdev."
                    )
                # Millions of questions share a few thousand answers.
                gold[key] = sys.intern(question.answer)
                if question.is_balanced:
                    scored[key] = question
        if not scored:
            reason = "Only those are scored."
            raise ValueError(f"{path} has no balanced questions. {reason}")
        self._scored, self._gold = scored, gold

    def _read_predictions(self, needed: Collection[str]) -> None:
        scored, gold = self._scored, self._gold
        self._predicted = given = read_predictions(self.predictions, gold, needed)
        remedy = f"Predict every balanced question in {self.questions}."
        missing = lacking(scored, given, "balanced questions")
        refuse_missing(self.predictions, "prediction", missing, remedy)
        if self.normalize:
            self._predicted = {key: _normalized(text) for key, text in given.items()}
        near = [k for k in scored if given[k] != gold[k] == _normalized(given[k])]
        if near and not self.normalize:
            warn(
                f"{len(near):,} of {len(scored):,} predictions count as wrong only for "
                "capitals, outer spaces or a final full stop, such as "
                f"{given[near[0]]!r} for {gold[near[0]]!r}. Matching is exact; pass "
                "--normalize to accept them."
            )

    def _is_right(self, key: str) -> bool:
        return self._predicted[key] == self._gold[key]

    def _accuracy_by_form(self, is_open: bool) -> float:
        """Scores open or binary questions. Officially, all but a `query` is binary."""
        pairs = zip(self._kinds("structural"), self._hits, strict=True)
        chosen = (hit for kind, hit in pairs if (kind == "query") == is_open)
        return _percent(chosen, "there are no questions of this kind")

    def _consistency(self, links: dict[str, list[str]]) -> float:
        """Averages, over right answers, the share of entailed ones that are right."""
        entailed = dict.fromkeys(key for others in links.values() for key in others)
        if not entailed:
            raise Unavailable('the file holds no entailed questions; use an "all" file')
        if missing := lacking(entailed, self._predicted, "entailed questions"):
            if not self.require_consistency:
                raise Unavailable(f"there is no prediction for {missing}")
            remedy = f"Predict every question in {self.questions}"
            remedy += ", or leave out --consistency."
            refuse_missing(self.predictions, "prediction", missing, remedy)
        premises = (key for key in links if links[key] and self._is_right(key))
        shares = (fmean(map(self._is_right, links[key])) for key in premises)
        if_none = "no question that entails another was answered correctly"
        return _percent(shares, if_none)

    @cached_property
    def _choices(self) -> dict[str, Choices]:
        if self.choices is None:
            raise Unavailable("there is no choices file; testdev has none")
        return read_members(self.choices, Choices, "a GQA choices file", self._scored)

    def _within_choices(self, field: str) -> float:
        """Scores validity or plausibility, for the `field` "valid" or "plausible"."""
        allowed = {key: getattr(lists, field) for key, lists in self._choices.items()}
        for key, question in self._scored.items():
            if question.types and "Common" in (question.types.detailed or ""):
                allowed[key] = _COMMON_ATTRIBUTES
        if n := (total := len(self._scored)) - len(allowed):
            raise Unavailable(f"the choices lack {n:,} of the {total:,} questions")
        return _percent((self._predicted[key] in allowed[key] for key in allowed), "")

    def _grounding(self) -> float:
        """Scores the attention on the objects that a question and its answer name."""
        if self.attentions is None:
            raise Unavailable("there is no attentions file; pass --attentions")
        if self.scenes is None:
            raise Unavailable("there are no scene graphs; testdev has none")
        maps = read_attentions(self.attentions, self._gold, self._scored)
        remedy = f"Write one for every balanced question in {self.questions}."
        missing = lacking(self._scored, maps, "balanced questions")
        refuse_missing(self.attentions, "attention", missing, remedy)
        images = {question.image for question in self._scored.values()}
        scenes = read_members(self.scenes, Scene, "a GQA scene graph file", images)
        scores = []
        for key, question in self._scored.items():
            regions = _regions(key, question, scenes)
            cells = _cells(maps[key], self.map_size, f"{self.attentions}, id {key!r}")
            scores.append(_overlap(regions, *cells))
        return 100 * fmean(scores)

    def _distribution(self) -> float:
        """Averages the chi-square of predicted and true answers over global groups."""
        expected: dict[str, Counter[Any]] = defaultdict(Counter)
        observed: dict[str, Counter[Any]] = defaultdict(Counter)
        for key, question in self._scored.items():
            if question.groups and question.groups.overall is not None:
                expected[question.groups.overall][question.answer] += 1
                observed[question.groups.overall][self._predicted[key]] += 1
        if not expected:
            raise Unavailable("the questions have no global groups")
        chi_squares = [
            sum((observed[group][answer] - n) ** 2 / n for answer, n in counts.items())
            for group, counts in expected.items()
        ]
        sizes = [counts.total() for counts in expected.values()]
        return fmean(chi_squares, sizes) / 100

    def _breakdown(self, name: str) -> dict[str, Any]:
        return breakdown(self._kinds(name), self._hits)

    def _kinds(self, name: str) -> list[Any]:
        """Returns each question's row in one of the `_TABLES`."""
        found = [_kind(question, name) for question in self._scored.values()]
        if n := found.count(None):
            needs = "programs" if name == "steps" else "types"
            raise Unavailable(f"{n:,} of the {len(found):,} questions have no {needs}")
        return found


def _kind(question: Question, name: str) -> Any:
    if name == "words":
        return len(question.question.split())
    if name == "steps" and question.semantic is not None:
        texts = (f"{step.operation}: {step.argument}" for step in question.semantic)
        return sum(not any(part in text for part in _UNCOUNTED_STEPS) for text in texts)
    return getattr(question.types, name, None)


def _normalized(answer: str) -> str:
    return answer.strip().rstrip(".").strip().lower()


def report_lines(results: dict[str, Any], with_unavailable: bool) -> Iterator[str]:
    """Lays out the results in the order and wording of the official script."""
    reasons, links = results["unavailable"], results["links"]
    for name in _METRICS.split():
        if name in reasons:
            if with_unavailable:
                yield f"{name.capitalize()}: not available ({reasons[name]})"
            continue
        unit = " (lower is better)" if name == "distribution" else "%"
        yield f"{name.capitalize()}: {results[name]:.2f}{unit}"
        if name == "consistency" and links["present"] < links["listed"]:
            yield (
                f"  over the {links['present']:,} of {links['listed']:,} entailment "
                f"links ({links['share']:.1f}%) whose questions are in the file; the "
                'official figure needs the "all" file'
            )
    for name, title in _TABLES.items():
        if name not in reasons:
            yield from breakdown_lines(title, results[name])
        elif with_unavailable:
            yield f"\nAccuracy / {title}: not available ({reasons[name]})"


def _overlap(regions: np.ndarray, cells: np.ndarray, weights: np.ndarray) -> float:
    """Sums each cell's weight times the share of it that the regions cover."""
    low = np.maximum(regions[:, None, :2], cells[None, :, :2])
    high = np.minimum(regions[:, None, 2:], cells[None, :, 2:])
    overlaps = np.prod(np.maximum(high - low, 0), axis=-1).sum(axis=0)
    areas = np.prod(cells[:, 2:] - cells[:, :2], axis=-1)
    # A padded box has no area, and so covers nothing.
    return np.sum(weights * overlaps / np.where(areas > 0, areas, 1))


def _regions(key: str, question: Question, scenes: Mapping[str, Scene]) -> np.ndarray:
    """Returns the named objects' scaled corners. Officially, repeats count."""
    if question.annotations is None:
        raise Unavailable(f"question {key!r} has no annotations")
    if (image := question.image) not in scenes:
        raise Unavailable(f"the scene graphs lack image {image!r}")
    scene, named, corners = scenes[image], question.annotations, []
    for name in (*named.question.values(), *named.full_answer.values()):
        if name not in scene.objects:
            graph = f"the scene graph of image {image!r}"
            raise Unavailable(f"{graph} lacks object {name!r}")
        box = scene.objects[name]
        corners.append([box.x, box.y, box.x + box.w, box.y + box.h])
    return np.reshape(corners, (-1, 4)) / ([scene.width, scene.height] * 2)


def _cells(
    attention: list[list[float]], map_size: int | None, where: str
) -> tuple[np.ndarray, np.ndarray]:
    lengths = {len(row) for row in attention}
    if map_size is None:
        if lengths - {5}:
            problem = "--objectFeatures needs rows of [x0, y0, x1, y1, weight]"
            raise ValueError(f"{where}: {problem}. Leave it out for spatial maps.")
        rows = np.reshape(attention, (-1, 5))
        # Detectors' boxes may pass the edge a little, but pixels pass it by far.
        if rows[:, :4].max(initial=0) > 2:
            remedy = "Divide them by the image's width and height."
            raise ValueError(f"{where}: the boxes are in pixels. {remedy}")
        return rows[:, :4], rows[:, 4]
    if lengths != {map_size} or len(attention) != map_size:
        raise ValueError(
            f"{where}: the attention is not a {map_size} x {map_size} map. Pass "
            "--mapSize, or --objectFeatures for rows of [x0, y0, x1, y1, weight]."
        )
    # Officially, a map's first index is horizontal.
    starts = np.indices((map_size, map_size)).reshape(2, -1).T
    return np.hstack([starts, starts + 1]) / map_size, np.ravel(attention)


def breakdown(kinds: Iterable[Any], scores: Iterable[float]) -> dict[str, Any]:
    """Returns the accuracy and the count of each kind of question."""
    groups = defaultdict(list)
    for kind, score in zip(kinds, scores, strict=True):
        groups[kind].append(score)
    rows = ((str(kind), group) for kind, group in sorted(groups.items()))
    return {kind: {"accuracy": 100 * fmean(g), "count": len(g)} for kind, g in rows}


def breakdown_lines(title: str, rows: dict[str, Any]) -> Iterator[str]:
    yield f"\nAccuracy / {title}:"
    for kind, row in rows.items():
        yield f"  {kind}: {row['accuracy']:.2f}% ({row['count']} questions)"


def lacking(needed: Collection[str], given: Collection[str], noun: str) -> str:
    """Counts the needed ids that are not given. Returns "" if there are none."""
    if not (missing := [key for key in needed if key not in given]):
        return ""
    return f"{len(missing):,} of the {len(needed):,} {noun}, such as {missing[0]!r}"


def refuse_missing(path: Path, noun: str, missing: str, remedy: str) -> None:
    if missing:
        raise ValueError(f"{path} has no {noun} for {missing}. {remedy}")
