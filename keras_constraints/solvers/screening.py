"""Finds the relations that are probably wrong, from labels and a model's answers.

Each link is either right, and then the answers at its ends obey it, or wrong, and then
they are independent. Belief propagation passes evidence along the equivalences, with
each group as one node. The share of wrong links is estimated for each kind by EM.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from scipy import sparse, special

from keras_constraints.lazy import row_slices
from keras_constraints.relations import graphs
from keras_constraints.relations.links import ENTAILMENT, GROUP, Links
from keras_constraints.relations.relations import Relations
from keras_constraints.relations.rules import YES
from keras_constraints.solvers.answers import MULTI_LABEL, REGRESSION, Answer

ROUNDS = 20
# The share of wrong links that is assumed before any evidence, and how many links'
# worth of evidence that assumption is.
FIRST_DOUBT, PRIOR_LINKS = 0.05, 20
# Labels share columns once links times labels would exceed this.
MAX_CELLS, MIN_COLUMNS = 2**24, 8
_TINY = 1e-9


@dataclass(frozen=True)
class Screening:
    """What screening made of each link."""

    relations: Relations  # The links that are kept, all taken as certain.
    links: Links
    doubt: np.ndarray  # The probability that each of `links` is wrong.
    kept: np.ndarray  # A mask of `links`.

    def without_one_among(self, rows: list[int]) -> "Screening | None":
        """Drops the most doubtful uncertain link among the rows, if there is one."""
        ends, classes = self.links.rows, self.relations.classes
        for touches in np.isin(ends, rows), np.isin(classes[ends], classes[rows]):
            places = np.flatnonzero(self.kept & self.links.uncertain & touches.all(1))
            if len(places):
                kept = self.kept.copy()
                kept[places[self.doubt[places].argmax()]] = False
                relations = self.relations.with_links(self.links[kept])
                return Screening(relations, self.links, self.doubt, kept)
        return None


def screen(
    answer: Answer | None,
    relations: Relations,
    y: Any = None,
    labelled: np.ndarray | None = None,
    doubt_all: bool = False,
) -> Screening:
    """Keeps the links that are probably right. Certain ones are always kept.

    Args:
        answer: None if answers say nothing of the relations. Confidences then decide.
        y: Labels, which take the place of the `labelled` rows' answers.
        doubt_all: Whether links without a confidence may be wrong, too.
    """
    links = relations.stated_links()
    stated = 1 - links.confidence
    is_open = np.isnan(stated) & doubt_all
    prior = np.where(is_open, FIRST_DOUBT, np.nan_to_num(stated))
    doubt, agree = prior, np.ones(len(links), bool)
    if answer and links and answer(np.arange(1))[1] != REGRESSION:

        def best_known(rows: np.ndarray) -> tuple[np.ndarray, str]:
            values, kind = answer(rows)
            if y is not None and labelled is not None:
                values = with_labels(values, y[rows], labelled[rows])
            return values, kind

        evidence = _Evidence(best_known, links, relations.yes_column, doubt_all)
        for _ in range(ROUNDS):
            ratios = evidence.propagate(prior)
            doubt = _doubt(prior, ratios)
            for number in np.unique(links.kinds[is_open]):
                own = is_open & (links.kinds == number)
                prior[own] = _wrong_share(ratios[own])
        agree = evidence.ends_agree()
    kept = (prior == 0) | ((doubt < 0.5) & agree)
    return Screening(relations.with_links(links[kept]), links, doubt, kept)


def undecided(answer: Answer) -> Answer:
    """Returns answers of the same form that favour no label, as before any training."""
    sample, kind = answer(np.arange(1))
    width = sample.shape[1]
    return lambda rows: (np.full((len(rows), width), 1 / max(width, 2)), kind)


def with_labels(answers: np.ndarray, y: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Puts the label in place of each labelled row's probabilities."""
    y, width = y.reshape(len(y), -1), answers.shape[1]
    if y.shape[1] < width:
        # A loss may be told to ignore a class such as -1.
        labelled = labelled & (y[:, 0] >= 0) & (y[:, 0] < width)
        y = y == np.arange(width)
    return np.where(labelled[:, None], y > 0.5, answers)


def calibrator(
    answers: np.ndarray, kind: str, truth: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Fits a temperature that makes held-out answers as sure as they are right.

    A model that is sure of its mistakes would have true relations dropped.
    """
    is_binary = kind == MULTI_LABEL or answers.shape[1] == 1

    def scaled(values: np.ndarray, power: float) -> np.ndarray:
        values = values.astype("float64").clip(_TINY, 1 - _TINY)
        if is_binary:
            return special.expit(power * special.logit(values))
        return special.softmax(power * np.log(values), axis=1)

    def loss(power: float) -> float:
        values = scaled(answers, power)
        misses = special.xlogy(1 - truth, 1 - values).sum() if is_binary else 0.0
        return -(special.xlogy(truth, values).sum() + misses)

    # Few rows may all be right by luck, so answers are never made surer.
    power = scipy.optimize.minimize_scalar(loss, bounds=(0.02, 1), method="bounded").x
    return lambda values: scaled(values, power)


class _Evidence:
    """How much likelier the answers at each link's ends are if it is right."""

    def __init__(
        self, answer: Answer, links: Links, yes_column: int | None, learn_shares: bool
    ) -> None:
        self._equal = equal = links.kinds < ENTAILMENT
        (rows, ends), (sample, kind) = graphs.compact(links.rows), answer(np.arange(1))
        lone, size = sample.shape[1] == 1, max(sample.shape[1], 2)
        columns = min(size, max(MAX_CELLS // (len(rows) + equal.sum()), MIN_COLUMNS))
        fold = graphs.membership(np.arange(size) % columns).T

        labels = links.labels[~equal]
        # Plain pairs speak of answers only where one of two columns means "yes".
        has_yes = size == 2 and (lone or kind != MULTI_LABEL)
        labels = np.ones_like(labels) if lone and kind == MULTI_LABEL else labels
        if has_yes and yes_column is not None:
            labels = np.where(labels == YES, yes_column, labels)
        applies = ((labels >= 0) & (labels < size)).all(axis=1)
        labels, rule_ends = labels.clip(0, size - 1), ends[~equal]

        own, cells = np.empty((len(rows), columns)), np.empty(labels.shape)
        shares = np.zeros(size)
        for part in row_slices((len(rows), size)):
            values = np.asarray(answer(rows[part])[0], "float64")
            values = np.column_stack([1 - values, values]) if lone else values
            own[part], shares = values @ fold, shares + values.sum(axis=0) / len(rows)
            inside = (rule_ends >= part.start) & (rule_ends < part.stop)
            cells[inside] = values[rule_ends[inside] - part.start, labels[inside]]
        # Without EM, a link's fate must not depend on unrelated rows.
        shares = shares if learn_shares else np.full(size, 1 / size)

        def choices(values: np.ndarray) -> np.ndarray:
            if kind == MULTI_LABEL and not lone:
                yes = values.clip(_TINY, 1 - _TINY)
                return np.stack([1 - yes, yes], axis=-1)
            values = values + _TINY
            return (values / values.sum(axis=-1, keepdims=True))[:, None]

        def chance_of_holding(probabilities: np.ndarray) -> np.ndarray:
            first, second = probabilities.T
            return 1 - first * np.where(links.rules.excludes, second, 1 - second)

        holds, by_luck = chance_of_holding(cells), chance_of_holding(shares[labels])
        self._ratios = np.ones(len(links))
        self._ratios[~equal] = np.where(applies, holds / (by_luck + _TINY), 1)

        # A row is one choice among the columns, or with several labels, a yes/no each.
        self._shares = choices((shares @ fold)[None])[0]
        is_member = links.kinds[equal] == GROUP
        groups, places = graphs.compact(links.labels[equal][is_member, 0])
        self._ends = ends[equal].T.copy()
        self._ends[1, is_member] = len(rows) + places
        own = np.concatenate([own, np.tile(shares @ fold, (len(groups), 1))])
        self._own = np.log(choices(own)).astype("float32")
        count = self._ends.size
        entries = np.ones(count, "float32"), (self._ends.ravel(), np.arange(count))
        self._gather = sparse.csr_array(entries, (len(own), count))
        # The logarithm of what each link tells each of its ends.
        self._messages = np.zeros((*self._ends.shape, *self._shares.shape), "float32")

    def propagate(self, prior: np.ndarray) -> np.ndarray:
        """Passes messages once, and returns each link's likelihood ratio."""
        apart = special.softmax(self._beliefs()[self._ends] - self._messages, axis=-1)
        lifts = apart / self._shares.astype("float32")
        ratios = np.log(np.einsum("lkc,lkc->lk", apart[0], lifts[1]) + _TINY**2)
        total = ratios.sum(axis=1, keepdims=True)
        # For each choice, the link is as doubtful as the other choices make it.
        wrong = _doubt(prior[self._equal, None], _exp(total - ratios))
        wrong = wrong.clip(_TINY)[..., None].astype("float32")
        # Half steps keep messages from swinging round a cycle of pairs.
        told = np.log((1 - wrong) * lifts[::-1] + wrong)
        self._messages += (told - self._messages) / 2
        self._ratios[self._equal] = _exp(total[:, 0])
        return self._ratios

    def ends_agree(self) -> np.ndarray:
        """Marks all links but the equivalences between rows whose decisions differ."""
        first, second = self._beliefs().round(2).argmax(axis=-1)[self._ends]
        agree = np.ones(len(self._equal), bool)
        agree[self._equal] = (first == second).all(axis=1)
        return agree

    def _beliefs(self) -> np.ndarray:
        flat = self._messages.reshape(-1, self._shares.size)
        beliefs = self._own + (self._gather @ flat).reshape(self._own.shape)
        return beliefs - beliefs.max(axis=-1, keepdims=True)


def _doubt(prior: np.ndarray | float, ratios: np.ndarray) -> np.ndarray:
    return prior / (prior + (1 - prior) * ratios + _TINY**2)


def _wrong_share(ratios: np.ndarray) -> float:
    """Finds the likeliest share of wrong links: where EM's step would leave it."""

    def step(share: float) -> float:
        expected = _doubt(share, ratios).sum() + FIRST_DOUBT * PRIOR_LINKS
        return expected / (len(ratios) + PRIOR_LINKS) - share

    return scipy.optimize.brentq(step, _TINY, 1, xtol=1e-5)


def _exp(logarithms: np.ndarray) -> np.ndarray:
    return np.exp(logarithms.astype("float64").clip(max=500))
