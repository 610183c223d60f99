"""Fits kernel ridge and kernel logistic regression, for a `KernelClassifier`."""

from functools import cached_property

import numpy as np
from scipy import linalg, optimize, special

from keras_constraints.classification.classifier import activate, rbf_kernel, to_logits
from keras_constraints.lazy import in_slices
from keras_constraints.progress import progress

# A target above this probability counts as a label in ridge regression.
SURE = 0.9
# Logistic regression takes steps that ridge regression with this penalty smooths. Few
# steps give a smooth head, which suits noisy labels, and many give a close fit.
STEP_PENALTY, STEP_SIZE, MOMENTUM, STEPS = 30.0, 16.0, 0.8, (4, 30)


class Heads:
    """Fits heads on the same rows to any targets, and keeps the factorization.

    Args:
        rows: A mask of the rows to fit. Targets are given for these alone.
        centres: The ascending positions of the rows that are centres.
        penalty: That of ridge regression.
    """

    def __init__(
        self,
        embeddings: np.ndarray,
        rows: np.ndarray,
        centres: np.ndarray,
        penalty: float,
    ) -> None:
        self._used, self._penalty = rows[centres], penalty
        near = embeddings[centres[self._used]]
        gram = rbf_kernel(near, near)
        self._features: np.ndarray | None = None
        if len(near) < rows.sum():
            # Nyström's approximation: linear regression on the whitened kernel.
            root = _cholesky(gram.astype(float), 1e-3)
            self._whitening = _inverse(root).T
            self._features = np.empty((rows.sum(), len(near)), "float32")
            gram, places = np.zeros(root.shape), np.flatnonzero(rows)
            starts = range(0, len(places), len(near))
            for start in progress("Computing the kernel", starts, unit="block"):
                some = slice(start, start + starts.step)
                block = rbf_kernel(embeddings[places[some]], near) @ self._whitening
                self._features[some] = block
                gram += block.T @ block
        self._root = _cholesky(gram, penalty)
        self._step_root = _cholesky(gram, STEP_PENALTY)

    def fit(self, targets: np.ndarray, multi_label: bool) -> list[np.ndarray]:
        """Returns the ridge head, and a logistic one for each number of `STEPS`."""
        share = (targets.sum(axis=0) + 0.5) / (len(targets) + 1)
        bias = special.logit(share) if multi_label else np.log(share)
        scores, change = np.tile(bias, (len(targets), 1)), np.zeros_like(targets)
        # Fitted as probabilities and then scaled, doubtful targets would seem sure.
        # But in a sure one, the logits of the tiny probabilities are only noise.
        best = abs(targets - 0.5) + 0.5 if multi_label else targets.max(1)[:, None]
        logits = to_logits(np.where(best > SURE, targets.round(), targets), multi_label)
        mean, root = logits.mean(axis=0), self._step_root
        ridge, _ = self._solve(self._root, self._penalty, logits - mean)
        found = [self._head(ridge, mean)]
        weights, velocity = np.zeros((2, len(root), len(bias)), "float32")
        for step in progress("Fitting", range(1, STEPS[-1] + 1), unit="step"):
            answers = activate(scores, multi_label)
            own, fitted = self._solve(root, STEP_PENALTY, targets - answers)
            # Where the loss curves sharply, as with two classes, Newton's step is less.
            mean = answers * fitted if multi_label else (answers * fitted).sum(axis=1)
            curvature = (answers * fitted**2).sum() - np.square(mean).sum()
            newton = ((targets - answers) * fitted).sum() / max(curvature, 1e-12)
            size = np.float32(min(STEP_SIZE, newton))
            velocity = MOMENTUM * velocity + size * own
            change = MOMENTUM * change + size * fitted
            weights, scores = weights + velocity, scores + change
            if step in STEPS:
                found.append(self._head(weights, bias))
        return found

    def leave_one_out(self, targets: np.ndarray) -> np.ndarray:
        """Returns what ridge regression would say of each row if it had not seen it."""
        centred = targets - targets.mean(axis=0)
        _, fitted = self._solve(self._root, self._penalty, centred)
        return targets - (centred - fitted) / self._unexplained[:, None]

    @cached_property
    def _unexplained(self) -> np.ndarray:
        """One minus each row's leverage, its own target's share in its fit."""
        inverse = _inverse(self._root)
        if self._features is None:
            return self._penalty * np.einsum("ij,ij->j", inverse, inverse)
        parts = (part @ inverse.T for part in in_slices(self._features))
        leverage = np.concatenate([np.square(part).sum(axis=1) for part in parts])
        return (1 - leverage).clip(0.01)

    def _solve(
        self, root: np.ndarray, penalty: float, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the weights of ridge regression, and the values that they fit."""
        features = self._features
        right = values if features is None else features.T @ values
        own = linalg.cho_solve((root, True), right, check_finite=False)
        return own, values - penalty * own if features is None else features @ own

    def _head(self, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
        head = np.zeros((len(self._used) + 1, len(bias)), "float32")
        own = weights if self._features is None else self._whitening @ weights
        head[:-1][self._used], head[-1] = own, bias
        return head


def linear_head(
    embeddings: np.ndarray, targets: np.ndarray, penalty: float, multi_label: bool
) -> np.ndarray:
    """Fits logistic regression. Returns a row for each column, and last the bias."""
    inputs = np.hstack([embeddings, np.ones_like(embeddings[:, :1])])
    shape = inputs.shape[1], targets.shape[1]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(shape)
        scores, decayed = inputs @ weights, np.r_[weights[:-1], 0 * weights[-1:]]
        sums = np.logaddexp(0, scores) if multi_label else special.logsumexp(scores, 1)
        value = sums.sum() - (targets * scores).sum() + penalty / 2 * (decayed**2).sum()
        slopes = inputs.T @ (activate(scores, multi_label) - targets)
        return value, (slopes + penalty * decayed).ravel()

    start, options = np.zeros(shape).ravel(), {"maxiter": 40, "maxcor": 5}
    found = optimize.minimize(loss, start, (), "L-BFGS-B", jac=True, options=options)
    return found.x.reshape(shape)


def _cholesky(matrix: np.ndarray, penalty: float) -> np.ndarray:
    # The transpose is the same matrix, in the order that LAPACK need not copy.
    matrix = matrix.copy().T
    matrix[np.diag_indices_from(matrix)] += penalty
    root = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
    return root.astype("float32", copy=False)


def _inverse(root: np.ndarray) -> np.ndarray:
    return linalg.get_lapack_funcs("trtri", [root])(root, lower=True)[0]
