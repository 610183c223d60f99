"""Makes soft targets for unlabelled rows from a model's answers and the relations."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from keras_constraints.classification.classifier import activate, to_logits
from keras_constraints.relations import graphs
from keras_constraints.relations.links import ENTAILMENT, GROUP
from keras_constraints.relations.relations import Relations
from keras_constraints.solvers import screening
from keras_constraints.solvers.answers import MULTI_LABEL, SINGLE_LABEL
from keras_constraints.solvers.reconciling import reconcile_noisy
from keras_constraints.solvers.screening import FIRST_DOUBT, PRIOR_LINKS, Screening
from keras_constraints.solvers.teaching import confidence

ROUNDS, EM_ROUNDS, _TINY = 2, 5, 1e-6
# A target may have this probability without evidence beyond the other targets.
MODEST = 0.7
# At first, rows count by this power of their confidence, so that ten translations that
# know nothing do not drown the one that knows. Later they can outvote it.
CONFIDENCE_POWER, MOST_VOTES = 8, 2


class Teacher:
    """Drops the pairs and rules that the answers speak against, and weighs groups.

    Args:
        answers: The labels of the `labelled` rows, and calibrated ones for the others.
    """

    def __init__(
        self,
        embeddings: np.ndarray,
        answers: np.ndarray,
        labelled: np.ndarray,
        relations: Relations,
        multi_label: bool,
    ) -> None:
        self._first, self._labelled, self._multi_label = answers, labelled, multi_label
        self._kind = kind = MULTI_LABEL if multi_label else SINGLE_LABEL
        links = relations.stated_links()
        self._members = links.kinds == GROUP
        found = Screening(relations, links, np.zeros(len(links)), self._members)
        if not self._members.all():
            found = screening.screen(
                lambda r: (answers[r], kind), relations, doubt_all=True
            )
        kept = links[found.kept | self._members]
        self._found, groups = found, kept.classes(len(answers))
        self._rules = relations.with_links(kept[kept.kinds >= ENTAILMENT])
        self._rows = rows = np.bincount(groups)[groups] > 1
        self._groups = groups = graphs.compact(groups[rows])[1]
        # A row is as doubtful as the surest of the links that join it to its group.
        stated, joins = np.full(len(answers), np.nan), kept[kept.kinds < ENTAILMENT]
        np.fmin.at(stated, joins.rows, 1 - joins.confidence[:, None])
        self._stated_doubt, self._doubt = stated[rows], np.zeros(len(answers))
        # A model errs alike on rows that look alike, so these count as fewer.
        alike = embeddings[rows]
        apart = np.bincount(groups, np.square(alike).sum(axis=1))
        self._sums = graphs.membership(groups).astype("float32")
        together = np.square(self._sums @ alike).sum(axis=1)
        share = (apart + _TINY) / (np.maximum(together, apart) + _TINY)
        self._votes = share * np.bincount(groups)
        self._evidence = self._reconcile(answers, CONFIDENCE_POWER)

    def targets(self, leave_one_out: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Lets each row learn from the others' targets, and never from its own."""
        targets = evidence = self._evidence
        for _ in range(ROUNDS):
            others = leave_one_out(self._sharpen(targets)).clip(1e-3, 1 - 1e-3)
            answers = (self._first + self._sharpen(others)) / 2
            targets = self._reconcile(answers, 0)
        # That may change a row's label, but is no reason to be surer of it.
        if self._multi_label:
            return targets.clip(evidence.clip(max=1 - MODEST), evidence.clip(MODEST))
        best = np.arange(len(targets)), targets.argmax(axis=1)
        limited = np.minimum(targets[best], evidence[best].clip(MODEST))
        targets *= ((1 - limited + _TINY) / (1 - targets[best] + _TINY))[:, None]
        targets[best] = limited
        return targets / targets.sum(axis=1, keepdims=True)

    def screening(self) -> Screening:
        """Returns the doubt in each link. A group's row is kept below one half."""
        found, members = self._found, self._members
        doubt = np.where(members, self._doubt[found.links.rows[:, 0]], found.doubt)
        kept = np.where(members, doubt < 0.5, found.kept)
        return replace(found, doubt=doubt, kept=kept | (found.links.confidence == 1))

    def _sharpen(self, answers: np.ndarray) -> np.ndarray:
        return activate(2 * to_logits(answers, self._multi_label), self._multi_label)

    def _reconcile(self, answers: np.ndarray, power: int) -> np.ndarray:
        """Returns the probabilities given the labels, the groups and the rules."""
        known, labels = self._labelled, self._first
        answers = np.where(known[:, None], labels, answers)
        if self._rows.any():
            answers[self._rows] = self._pool(answers, power)
            answers[known] = labels[known]
        if not len(self._rules.answer_rules()):
            return answers
        options = {"y": labels, "labelled": known}
        return reconcile_noisy(answers, self._rules, self._kind, **options)

    def _pool(self, answers: np.ndarray, power: int) -> np.ndarray:
        """Pools each group as a mixture: a row has its label, or is there by mistake.

        So a row that is sure of another label keeps that, and hardly counts. EM finds
        the share of such rows among those that have no stated confidence.
        """
        # A row is one choice among the classes, or with several labels, a yes/no each.
        pairs = self._multi_label
        own = np.stack([1 - answers, answers], -1) if pairs else answers[:, None]
        shares, own = own.mean(axis=0) + _TINY, own[self._rows]
        sure = confidence(answers[self._rows], self._kind) ** power + 1e-12
        weight = sure * (self._votes / np.bincount(self._groups, sure))[self._groups]
        weight = np.where(self._labelled[self._rows], 1, weight.clip(max=MOST_VOTES))
        lift, is_open = own / shares, np.isnan(self._stated_doubt)
        prior = np.nan_to_num(self._stated_doubt, nan=FIRST_DOUBT)
        prior = prior.clip(_TINY, 1 - _TINY)
        for _ in range(EM_ROUNDS):
            wrong = prior.astype("float32")[:, None, None]
            votes = np.log((1 - wrong) * lift + wrong)
            votes *= weight[:, None, None]
            totals = (self._sums @ votes.reshape(len(own), -1))[self._groups]
            totals = totals.reshape(own.shape) + np.log(shares)
            others = special.softmax(totals - votes, axis=-1)
            evidence = np.log((others * lift).sum(axis=-1) + _TINY).sum(axis=1)
            for _ in range(EM_ROUNDS):
                doubt = special.expit(special.logit(prior) - evidence)
                expected = doubt[is_open].sum() + FIRST_DOUBT * PRIOR_LINKS
                prior[is_open] = expected / (is_open.sum() + PRIOR_LINKS)
        self._doubt[self._rows], doubt = doubt, doubt[:, None, None]
        pooled = (1 - doubt) * special.softmax(totals, axis=-1) + doubt * own
        return (pooled[..., 1] if pairs else pooled[:, 0]).clip(0, 1)
