"""Handles nested structures of NumPy arrays that share their first axis."""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from keras import tree
from scipy import sparse

from keras_constraints.lazy import LazyArray
from keras_constraints.relations import validation

DEFAULT_BATCH_SIZE = 32
_HALF_PAIR = re.compile(r"[\ud800-\udfff]")


def as_arrays(data: Any) -> Any:
    """Converts arrays, tensors, Series and lists of values, in any nesting."""
    if data is None or isinstance(data, LazyArray):
        return data
    if isinstance(data, Iterator):
        raise TypeError(
            "Partners are fetched by row, so the data must be arrays or a dataset. "
            f"Received a {type(data).__name__}; wrap it with `Dataset.from_generator`."
        )
    if isinstance(data, tf.RaggedTensor | tf.SparseTensor):
        raise TypeError(
            f"Rows must be dense and of one length. Received a {type(data).__name__}; "
            "pad it with `.to_tensor()`, or convert it with `tf.sparse.to_dense`."
        )
    if sparse.issparse(data):
        raise TypeError(
            "Rows must be dense. Received a SciPy sparse matrix `m`; pass "
            'LazyArray(m.shape, "float32", lambda rows: m[rows].toarray()).'
        )
    if isinstance(data, dict):
        return {key: as_arrays(value) for key, value in data.items()}
    if isinstance(data, list | tuple) and is_structure(data):
        return tuple(as_arrays(part) for part in data)
    try:
        array = validation.as_array(data, object if holds_text(data) else None)
    except ValueError as error:
        raise ValueError(
            "The rows differ in length. Pad all to one length, as "
            "`keras.utils.pad_sequences` does."
        ) from error
    return array.astype(object) if array.dtype.kind in "US" else array


def is_lazy(x: Any) -> bool:
    if isinstance(x, dict):
        return any(map(is_lazy, x.values()))
    if isinstance(x, list | tuple) and is_structure(x):
        return any(map(is_lazy, x))
    return isinstance(x, LazyArray)


def without_lazy_columns(x: Any, keep: Any) -> Any:
    """Drops the columns of the lazy arrays in `x` but for those to `keep`."""
    kept = {id(leaf) for leaf in tree.flatten(keep)}

    def of(leaf: Any) -> Any:
        idle = isinstance(leaf, LazyArray) and id(leaf) not in kept
        return np.empty((len(leaf), 0), "float32") if idle else leaf

    return tree.map_structure(of, as_arrays(x))


def count_rows(**structures: Any) -> int:
    """Counts the rows, which every array of every argument must share."""
    sizes = {
        name: [len(leaf) if leaf.ndim else 0 for leaf in tree.flatten(structure)]
        for name, structure in structures.items()
        if structure is not None
    }
    distinct = set(tree.flatten(sizes))
    if len(distinct) != 1 or 0 in distinct:
        raise ValueError(
            f"Every array needs the same number of rows, at least one. Received row "
            f"counts {sizes}. A row without a label still needs a placeholder in `y`."
        )
    return distinct.pop()


def check_text(name: str, structure: Any) -> None:
    for leaf in tree.flatten(structure):
        for index, value in enumerate(leaf[:].flat if leaf.dtype == object else ()):
            is_text = isinstance(value, str | bytes)
            if is_text and (value.isascii() or not _HALF_PAIR.search(str(value))):
                continue
            row = index * len(leaf) // math.prod(leaf.shape)
            if is_text:
                raise ValueError(
                    f"Row {row} of `{name}` holds half of a surrogate pair, as a text "
                    "does that was cut within an emoji. Remove that character."
                )
            raise TypeError(
                f"Row {row} of `{name}` holds {value!r}. Give arrays of numbers or of "
                'strings, with "" for a missing text.'
            )


def as_column(y: Any) -> np.ndarray | None:
    """Flattens labels that are in memory and one value a row. Others give None."""
    first, *others = tree.flatten([y]) or [None]
    is_column = isinstance(first, np.ndarray) and first.shape[1:] in ((), (1,))
    return first.ravel() if is_column and first.ndim and not others else None


def has_label(y: Any, has_classes: bool, among: Any = True) -> Any:
    """Narrows the mask `among` to rows whose label is not None, NaN or the class -1."""
    if (y := as_column(y)) is None:
        return among
    known = y == y if y.dtype != object else [not validation.is_missing(v) for v in y]
    known = np.logical_and(known, among)
    if has_classes and (y[known] == -1).any():
        if set(y[known].tolist()) == {-1, 1}:
            raise ValueError(
                "`y` holds only -1 and 1, but under this loss -1 means no label. Give "
                "the two classes as 0 and 1."
            )
        known[known] = y[known] != -1
    return known


def lacks_labels(y: Any, has_classes: bool) -> bool:
    """Tells whether `y`, in any form that `fit` takes, marks a row as unlabelled."""
    y = next(iter(y.values())) if isinstance(y, dict) and len(y) == 1 else y
    is_array = isinstance(y, list) or hasattr(y, "__array__")
    return is_array and not np.all(has_label(as_arrays(y), has_classes))


def non_finite_row(structure: Any) -> int | None:
    """Finds the first row with NaN or infinity, among the arrays in memory."""
    for leaf in tree.flatten(structure):
        if hasattr(leaf, "__array__") and (array := np.asarray(leaf)).dtype.kind == "f":
            finite = np.isfinite(array).all(axis=tuple(range(1, array.ndim)))
            if not finite.all():
                return int(finite.argmin())
    return None


@contextlib.contextmanager
def explaining_text(name: str, texts: Any) -> Iterator[None]:
    """Names the row that holds something else, if TensorFlow refuses these texts."""
    try:
        yield
    except (TypeError, ValueError):
        check_text(name, np.asarray(texts, object))
        raise


def take(structure: Any, rows: Any) -> Any:
    return (
        None if structure is None else tree.map_structure(lambda a: a[rows], structure)
    )


def select(structure: Any, rows: np.ndarray) -> Any:
    """Takes rows as `take` does, but leaves a lazy array unread."""

    def of(leaf: Any) -> Any:
        return leaf.select(rows) if isinstance(leaf, LazyArray) else leaf[rows]

    return None if structure is None else tree.map_structure(of, structure)


def in_batches(structure: Any, batch_size: int) -> Iterator[Any]:
    for start in range(0, len(tree.flatten(structure)[0]), batch_size):
        yield take(structure, slice(start, start + batch_size))


def concatenate(structures: list[Any]) -> Any:
    return tree.map_structure(lambda *parts: np.concatenate(parts), *structures)


def spec_of(array: Any) -> tf.TensorSpec:
    """Describes the tensor that Keras would make of this array, at any batch size."""
    dtype = tf.as_dtype(array.dtype)
    dtype = tf.float32 if dtype == tf.float64 else dtype
    return tf.TensorSpec((None, *array.shape[1:]), dtype)


def class_numbers(y: np.ndarray) -> np.ndarray:
    """Returns the classes that a last axis holds, one-hot or as a single number."""
    return y.argmax(axis=-1) if y.shape[-1] > 1 else y[..., 0].round().astype(int)


def class_weights(weights: dict[int, float], y: Any, sample_weight: Any = None) -> Any:
    """Returns the sample weights that stand for Keras's `class_weight`."""
    if sample_weight is not None or tree.is_nested(y):
        raise ValueError(
            "`class_weight` needs a single output and no `sample_weight`. Fold the "
            "class weights into `sample_weight` instead."
        )
    y = y if y.ndim > 1 else y[:, None]
    # Keras also takes keys such as "0", as read from JSON.
    weights = {int(label): weight for label, weight in weights.items()}
    weigh = np.vectorize(lambda label: weights.get(int(label), 1.0), ["float32"])
    return weigh(class_numbers(y))


def identical_rows(structure: Any) -> np.ndarray:
    """Returns an id per row, shared by the rows whose every value is the same."""
    columns = []
    for leaf in tree.flatten(take(structure, slice(None))):
        if leaf.dtype == object:
            codes = validation.as_codes("x", leaf.ravel(), leaf.size)
            columns.append(codes.reshape(len(leaf), -1))
            continue
        # Adding zero gives -0.0 the bytes of 0.0.
        flat = np.ascontiguousarray(leaf.reshape(len(leaf), -1) + leaf.dtype.type(0))
        whole = flat.view(np.dtype((np.void, flat.shape[1] * flat.itemsize)))
        columns.append(np.unique(whole.ravel(), return_inverse=True)[1][:, None])
    return np.unique(np.hstack(columns), axis=0, return_inverse=True)[1].ravel()


def is_structure(data: list | tuple) -> bool:
    """Tells a list of inputs from a list of rows, such as strings or token ids."""
    if isinstance(data, tuple):
        return bool(data) and not np.isscalar(data[0])
    return any(isinstance(part, dict) or getattr(part, "ndim", 0) for part in data[:8])


def holds_text(data: Any) -> bool:
    if isinstance(data, list | tuple):
        # A missing text is None or NaN, and NumPy would make it the word "nan".
        first = next((v for v in data if not isinstance(v, float | None)), None)
        return isinstance(first, str | bytes)
    return getattr(getattr(data, "dtype", None), "kind", None) in ("U", "S", "O")
