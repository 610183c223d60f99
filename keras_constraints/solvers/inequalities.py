"""The nearest values, or distributions, that obey the rules' inequalities."""

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from keras_constraints.progress import progress
from keras_constraints.relations import graphs
from keras_constraints.relations.rules import Rules
from keras_constraints.solvers.isotonic import isotonic_regression

# The decimal places to which a row must sum to 1.
SUM_DIGITS = 8
MAX_NEWTON_STEPS, MAX_CG_STEPS = 300, 300


def implications(rules: Rules, count: int) -> np.ndarray:
    """Turns yes/no rules into pairs (larger, smaller); node `count + i` is "not i".

    Pair `len(rules) + r` is the contrapositive of rule r.
    """
    first = rules.rows[:, 0] + count * (rules.labels[:, 0] == 0)
    second = rules.rows[:, 1] + count * ((rules.labels[:, 1] == 0) != rules.excludes)
    pairs = np.column_stack([second, first])
    return np.concatenate([pairs, (pairs[:, ::-1] + count) % (2 * count)])


def nearest_probabilities(
    values: np.ndarray, weights: np.ndarray, rules: Rules
) -> np.ndarray:
    """Fits yes/no answers to the rules, by isotonic regression on `implications`.

    The problem is its own mirror image, so its one solution is, too.
    """
    count, pairs = len(values), implications(rules, len(values))
    blocks = graphs.components(2 * count, pairs)
    # Of two components that mirror each other, one is enough.
    solved = blocks <= np.roll(blocks, count)
    fit = np.zeros(2 * count)
    mirrored = np.concatenate([values - 0.5, 0.5 - values])[solved]
    weights, pairs = np.tile(weights, 2)[solved], graphs.subgraph(pairs, solved)
    fit[solved] = isotonic_regression(mirrored, weights, pairs)
    copies = np.where(solved[:count] & solved[count:], 2, 1)
    return np.clip(0.5 + (fit[:count] - fit[count:]) / copies, 0, 1)


def nearest_distributions(
    values: np.ndarray,
    weights: np.ndarray,
    rules: Rules,
    allowed: np.ndarray,
    winners: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the nearest rows that obey and sum to 1, and a mask of those not found.

    Shifting a row's values and then obeying the rules changes the row's sum. Damped
    Newton steps find the shifts, which are the Lagrange multipliers of the sums.
    Cells that are not `allowed` end at 0, and must be all that a label rules out.
    `winners` gives each row a label that no other may exceed.
    """
    undecided = allowed & (allowed.sum(axis=1, keepdims=True) > 1)
    rules = rules[undecided[rules.rows, rules.labels].all(axis=1)]
    rows = np.arange(len(values))
    blocks = graphs.components(len(values), rules.rows)
    shifts, damping = np.zeros(len(values)), np.ones(len(values))

    def obey(shifts: np.ndarray) -> np.ndarray:
        nonlocal rules
        while True:
            fit = _obey(values + shifts[:, None], weights, rules, allowed)
            # Few labels come near the winner, so each gets its rule when it needs it.
            if winners is None or not (more := _outranking(fit, winners[rows])):
                return fit
            rules += more

    result = fit = obey(shifts)
    bar = progress("Refining", total=SUM_DIGITS, unit="digit")
    for _ in range(MAX_NEWTON_STEPS):
        errors = abs(1 - fit.sum(axis=1))
        bar.update(max(int(-np.log10(errors.max(initial=10**-SUM_DIGITS))) - bar.n, 0))
        active = graphs.whole_blocks(blocks, errors > 10**-SUM_DIGITS)
        if not active.all():
            result[rows[~active]], rules = fit[~active], rules.among(active)
            state = rows, blocks, values, weights, allowed, shifts, damping, fit
            rows, blocks, values, weights, allowed, shifts, damping, fit = (
                part[active] for part in state
            )
            del state
        if not len(rows):
            break
        missing = 1 - fit.sum(axis=1)
        step = _newton_step(fit, weights, rules, blocks, damping)
        trial = obey(shifts + step)
        # The gain in the dual objective, as a share of what its slope promises.
        change = _change_in_distance(values, shifts + step, fit, trial)
        promised = np.bincount(blocks, weights * step * missing)[blocks]
        gained = promised + np.bincount(blocks, weights * change)[blocks]
        # Near the end, rounding hides the gain, but the slope still shows it.
        slope = np.bincount(blocks, weights * step * (1 - trial.sum(axis=1)))[blocks]
        gained = np.maximum(gained, slope)
        better = (gained > 0.01 * promised) | (abs(slope) < 0.01 * promised)
        shifts[better] += step[better]
        np.copyto(fit, trial, where=better[:, None])
        del trial
        damping *= np.where(better, np.where(gained > 0.4 * promised, 0.25, 1), 8)
    bar.close()
    result[rows] = fit
    return result, np.isin(np.arange(len(result)), rows)


def _obey(
    values: np.ndarray, weights: np.ndarray, rules: Rules, allowed: np.ndarray
) -> np.ndarray:
    """Moves `values` to the nearest cells that obey, whatever their rows sum to."""
    cells, among = rules.on_cells(width := values.shape[1])
    own = values.take(cells), weights[cells // width]
    is_settled = allowed.sum(axis=1, keepdims=True) == 1
    np.clip(values, allowed & is_settled, allowed, out=values)
    values.flat[cells] = nearest_probabilities(*own, among)
    return values


def _outranking(fit: np.ndarray, winners: np.ndarray) -> Rules:
    """Makes each label that is more probable than its row's winner entail that."""
    rows, losers = np.nonzero(fit > fit[np.arange(len(fit)), winners, None] + 1e-12)
    cells = np.c_[rows, rows], np.c_[losers, winners[rows]]
    return Rules(*cells, np.zeros(len(rows), bool))


def _change_in_distance(
    values: np.ndarray, shifts: np.ndarray, fit: np.ndarray, trial: np.ndarray
) -> np.ndarray:
    """Returns how far each row's half squared distance to the shifted values grows."""
    moves = trial - fit
    new, old, given = (np.einsum("ij,ij->i", moves, a) for a in (trial, fit, values))
    return (new + old) / 2 - given - shifts * moves.sum(axis=1)


def _newton_step(
    fit: np.ndarray,
    weights: np.ndarray,
    rules: Rules,
    blocks: np.ndarray,
    damping: np.ndarray,
) -> np.ndarray:
    """Solves for the shifts' change. Cells that a rule holds level move as one."""
    count, width = fit.shape
    missing = 1 - fit.sum(axis=1)
    moving = (fit > 0) & (fit < 1)
    cells, tight = rules[rules.excess(fit) > -1e-13].on_cells(width)
    levels = graphs.components(2 * len(cells), implications(tight, len(cells)))
    own, mirrored = levels.reshape(2, -1)
    signs = np.sign(mirrored - own) * moving.take(cells)
    rows, levels = cells // width, np.minimum(own, mirrored)
    masses = np.bincount(levels, weights[rows])
    entries = signs / np.sqrt(masses[levels]), (rows, levels)
    members = sparse.csr_array(entries, shape=(count, len(masses)))
    moving.flat[cells] = False

    scales = np.sqrt(np.bincount(blocks, missing**2) / np.bincount(blocks).clip(1))
    scales = scales[blocks]
    diagonal = (moving.sum(axis=1) + damping * (abs(missing) + scales) / 4) / weights
    transposed = members.T.tocsr()
    hessian = linalg.LinearOperator(
        (count, count), lambda x: diagonal * x + members @ (transposed @ x), dtype=float
    )
    jacobi = sparse.diags_array(1 / (diagonal + (members**2).sum(axis=1)))
    # Each component is scaled, so that one tolerance suits them all.
    right = missing / scales
    step = linalg.cg(hessian, right, rtol=1e-6, maxiter=MAX_CG_STEPS, M=jacobi)[0]
    return step * scales / weights
