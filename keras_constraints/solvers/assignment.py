"""Chooses one label a row so that every rule holds."""

from collections import defaultdict, deque
from collections.abc import Iterator

import numpy as np
import scipy
from scipy import sparse

from keras_constraints.progress import progress
from keras_constraints.relations import graphs
from keras_constraints.relations.rules import Rules

# The best choice is NP-hard to find, so larger components get a greedy one.
MAX_EXACT_RULES = 200
BATCH_ROWS = 1000
MAX_SEARCH_SECONDS = 60


class Propagator:
    """Narrows down the labels that each row can have, from the mask `allowed`."""

    def __init__(self, rules: Rules, allowed: np.ndarray) -> None:
        self._rules, self._width = rules, allowed.shape[1]
        # A row's labels are the bits of an integer.
        packed = np.packbits(allowed, axis=1, bitorder="little")
        self._options = [int.from_bytes(bits, "little") for bits in packed]
        self._reasons: dict[int, list[int]] = defaultdict(list)
        # A rule holds once either row is within its mask.
        self._watched: dict[int, list[tuple[int, int, int, int]]] = defaultdict(list)
        columns = *rules.rows.T.tolist(), *rules.labels.T.tolist()
        lines = zip(*columns, rules.excludes.tolist(), strict=True)
        for rule, (first, second, premise, conclusion, excludes) in enumerate(lines):
            unless = ~(1 << premise)
            then = ~(1 << conclusion) if excludes else 1 << conclusion
            self._watched[first].append((unless, second, then, rule))
            self._watched[second].append((then, first, unless, rule))

    def allowed(self) -> np.ndarray:
        size = (self._width + 7) // 8
        packed = b"".join(bits.to_bytes(size, "little") for bits in self._options)
        rows = np.frombuffer(packed, "uint8").reshape(-1, size)
        return np.unpackbits(rows, 1, self._width, "little").astype(bool)

    def follow(self, rows: list[int]) -> list[int]:
        """Draws what these rows imply, and returns the rules that cannot hold."""
        trail: list[tuple[int, int, int]] = []
        conflicts = list(dict.fromkeys(self._spread(rows, trail)))
        for row, _, rule in trail:
            self._reasons[row].append(rule)
        return conflicts

    def chain(self, conflict: int) -> list[int]:
        """Returns the rules that lead from known labels to one of those conflicts."""
        chain, seen = deque([conflict]), {conflict}
        ends = self._rules.rows[conflict]
        for start, add in zip(ends, (chain.appendleft, chain.append), strict=True):
            rows = [start]
            for row in rows:
                for rule in sorted(set(self._reasons[row]) - seen):
                    seen.add(rule)
                    add(rule)
                    rows += self._rules.rows[rule].tolist()
        return list(chain)

    def assume(self, row: int, mask: int) -> bool:
        """Keeps a row within `mask`, unless what follows from that breaks a rule."""
        before = self._options[row]
        if before & mask in (0, before):
            return bool(before & mask)
        self._options[row] &= mask
        trail = [(row, before, -1)]
        if next(self._spread([row], trail), None) is None:
            return True
        for changed, options, _ in reversed(trail):
            self._options[changed] = options
        return False

    def _spread(
        self, rows: list[int], trail: list[tuple[int, int, int]]
    ) -> Iterator[int]:
        options, queue = self._options, deque(rows)
        while queue:
            row = queue.popleft()
            for mask, other, other_mask, rule in self._watched[row]:
                if options[row] & mask:
                    continue
                left = options[other] & other_mask
                if not left:
                    yield rule
                elif left != options[other]:
                    trail.append((other, options[other], rule))
                    options[other] = left
                    queue.append(other)


def choose_labels(
    costs: np.ndarray, hints: np.ndarray, rules: Rules, thorough: bool
) -> np.ndarray:
    """Returns the cheapest labels that obey the rules; -1 in a component with none.

    A large component takes its labels greedily instead, the highest `hints` first.
    If that meets a dead end, the row gets -1, unless the search is `thorough`.
    The arrays have the shape (rows, labels). An infinite cost rules a label out.
    """
    chosen = np.full(len(costs), -1)
    blocks = graphs.components(len(costs), rules.rows)
    sizes = np.bincount(blocks[rules.rows[:, 0]], minlength=len(costs))
    large = sizes[blocks] > MAX_EXACT_RULES
    chosen[large] = _greedy(hints[large], rules.among(large), costs[large] < np.inf)
    unsolved = graphs.whole_blocks(blocks, chosen < 0) & (thorough | ~large)
    # Components are solved in batches, and those of a batch that fails one by one.
    for size in BATCH_ROWS, 1:
        rows, left = np.flatnonzero(unsolved), rules.among(unsolved)
        for some, local in left.in_batches(blocks[rows], size):
            chosen[rows[some]] = _solve(costs[rows[some]], local, alone=size == 1)
        unsolved &= chosen < 0
    return chosen


def _greedy(hints: np.ndarray, rules: Rules, allowed: np.ndarray) -> np.ndarray:
    """Gives each row its best label that is left, or -1 at a dead end."""
    propagator, chosen = Propagator(rules, allowed), np.full(len(hints), -1)
    surest_first = np.argsort(-hints.max(axis=1), kind="stable").tolist()
    for row in progress("Deciding", surest_first):
        for label in (-hints[row]).argsort(kind="stable").tolist():
            if propagator.assume(row, 1 << label):
                chosen[row] = label
                break
            if not propagator.assume(row, ~(1 << label)):
                break
    return chosen


def _solve(costs: np.ndarray, rules: Rules, alone: bool) -> np.ndarray:
    """Finds each row's label by integer programming, or -1 for all if that fails."""
    count, width = costs.shape
    # Of the labels that no rule names, only a row's cheapest can be chosen.
    candidates = np.zeros(costs.shape, bool)
    candidates[rules.rows, rules.labels] = True
    candidates[np.arange(count), np.where(candidates, np.inf, costs).argmin(1)] = True
    cells = np.flatnonzero(candidates)
    ends = np.searchsorted(cells, rules.rows * width + rules.labels)
    signs = np.column_stack([np.ones(len(rules)), np.where(rules.excludes, 1, -1)])
    entries = signs.ravel(), (np.arange(len(rules)).repeat(2), ends.ravel())
    inequalities = sparse.csr_array(entries, shape=(len(rules), len(cells)))
    prices = costs.ravel()[cells]
    result = scipy.optimize.milp(
        np.where(np.isfinite(prices), prices, 0),
        integrality=1,
        bounds=(0, np.isfinite(prices)),
        constraints=[
            (graphs.membership(cells // width), 1, 1),
            (inequalities, -np.inf, rules.excludes),
        ],
        # Branching in several components at once would multiply their searches.
        options={"mip_rel_gap": 0, "time_limit": MAX_SEARCH_SECONDS}
        | ({} if alone else {"node_limit": 1}),
    )
    if result.x is None and result.status == 1 and alone:
        raise ValueError(
            f"No classes that obey all {len(rules):,} rules among {count:,} rows "
            f"were found in {MAX_SEARCH_SECONDS} seconds. Look for wrong rules, or "
            "reconcile fewer rows at a time."
        )
    is_solved = result.success or (alone and result.x is not None)
    return cells[result.x > 0.5] % width if is_solved else np.full(count, -1)
