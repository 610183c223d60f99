import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import keras_constraints as kc
from keras_constraints.sklearn import ConstrainedClassifier

# Each group has a labelled row, and three unlabelled ones that show their class in
# other columns, as a translation does in other words. Only the groups connect them.
GROUPS, PLACE = np.divmod(np.arange(160), 4)
TRUTH = GROUPS % 3
X = np.eye(6)[TRUTH + 3 * (PLACE > 0)] + np.random.default_rng(0).normal(
    0, 0.01, (160, 6)
)
Y = np.where(PLACE, -1, TRUTH)


@parametrize_with_checks([ConstrainedClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "y",
    [
        Y,
        np.where(Y < 0, np.nan, Y),
        [None if label < 0 else label for label in Y],
        [-1 if label < 0 else "abc"[label] for label in Y],
        pd.Series(["abc"[label] for label in Y]).where(Y >= 0),
        pd.Series(Y, dtype="Int64").where(Y >= 0),
    ],
)
def test_every_spelling_of_no_label(y):
    frame = pd.DataFrame(X, columns=[*"uvwxyz"])
    model = ConstrainedClassifier().fit(frame, y, groups=GROUPS)
    assert len(model.classes_) == 3
    assert (model.predict(frame) == model.classes_[TRUTH]).all()
    assert model.score(frame, y) == 1


def test_groups_reach_it_through_pipelines_and_searches():
    def on_all_rows(model, x, _):
        return np.mean(model.predict(X) == TRUTH)

    pipeline = make_pipeline(StandardScaler(), ConstrainedClassifier())
    options = {"cv": KFold(2), "scoring": on_all_rows}
    assert cross_val_score(pipeline, X, Y, **options).mean() < 0.9
    named = {"constrainedclassifier__groups": GROUPS}
    assert cross_val_score(pipeline, X, Y, params=named, **options).min() == 1
    with sklearn.config_context(enable_metadata_routing=True):
        routed = {"cv": GroupKFold(2), "params": {"groups": GROUPS}}
        assert cross_val_score(pipeline, X, Y, **options | routed).min() == 1
        grid = {"constrainedclassifier__random_state": [0, 1]}
        search = GridSearchCV(pipeline, grid, cv=GroupKFold(2)).fit(X, Y, groups=GROUPS)
    assert search.best_score_ == 1 and (search.predict(X) == TRUTH).all()


def test_wrong_groups_do_no_harm():
    x, y = X[PLACE > 0], TRUTH[PLACE > 0]
    shuffled = np.random.default_rng(0).integers(0, 10, len(y))
    few = np.where(np.arange(len(y)) < 27, y, -1)
    assert ConstrainedClassifier().fit(x, few, groups=shuffled).score(x, y) == 1


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.DataFrame, "sparse"])
def test_texts(form):
    texts = ["where is my parcel", "refund my money", "where parcel", "money back"]
    texts += ["wo ist das Paket", "Geld zurück"]
    model, groups = ConstrainedClassifier(), [-1, None, 1, 2, 1, 2]
    if form == "sparse":
        model, form = make_pipeline(TfidfVectorizer(), model), list
        model.fit(texts, ["a", "b", *[None] * 4], constrainedclassifier__groups=groups)
    else:
        model.fit(form(texts), ["a", "b", *[None] * 4], groups=groups)
    model = pickle.loads(pickle.dumps(model))
    assert model.predict(form(["das Paket", "Geld"])).tolist() == ["a", "b"]


def test_several_labels_or_none():
    flags = np.c_[TRUTH == 1, TRUTH > 0].astype(int)
    y = np.where(PLACE[:, None], -1, flags)
    model = ConstrainedClassifier().fit(X, y, groups=GROUPS)
    assert (model.predict(X) == flags).all()


def test_minus_one_may_be_a_class():
    with pytest.warns(UserWarning, match="-1 is taken to mean no label"):
        assert ConstrainedClassifier().fit(X, TRUTH - 1).classes_.tolist() == [0, 1]
    y = np.where(PLACE, np.nan, TRUTH - 1)
    model = ConstrainedClassifier().fit(X, y, groups=pd.DataFrame({"g": GROUPS}))
    assert (model.predict(X) == TRUTH - 1).all()


def test_columns_in_different_units():
    x, y = load_wine(return_X_y=True)
    assert cross_val_score(ConstrainedClassifier(), x, y, cv=3).mean() > 0.95


def rated(values):
    places = np.arange(150) % len(values)
    noise = np.random.default_rng(0).normal(size=(150, 8))
    return noise + 8 * np.eye(8)[places], np.array(values)[places]


@pytest.mark.parametrize(
    "values", [[-2, -1, 0, 1, 2], ["-1", "0", "1"], ["-2", "-1", "0", "3"], [-1, 1]]
)
def test_minus_one_is_a_class_on_a_scale(values):
    x, y = rated(values)
    model = ConstrainedClassifier().fit(x, y)
    assert (model.predict(x) == y).all()
    # A row whose label is -1 counts.
    said = model.predict(x[::-1])
    assert model.score(x[::-1], y) == pytest.approx(np.mean(said == y))


@pytest.mark.parametrize("values", [[0, 1], [0, 1, 2]])
def test_an_unclear_minus_one_is_refused_until_it_is_settled(values):
    x, truth = rated(values)
    for y in (
        np.r_[truth[:30], [-1] * 119, np.nan],
        [*map(str, truth[:30]), *["-1"] * 120],
    ):
        with pytest.raises(ValueError, match=r"Row 30 of `y` is -1.*no_label=None"):
            ConstrainedClassifier().fit(x, y)
        model = ConstrainedClassifier(no_label=-1).fit(x, y)
        assert (model.predict(x).astype(float) == truth).all()
        assert model.score(x, y) == 1
        model = ConstrainedClassifier(no_label=None).fit(x, y)
        assert model.classes_.astype(float).tolist() == [-1, *values]


def with_columns(*columns):
    """Three columns that tell the class, beside these."""
    y = np.arange(120) % 3
    useful = 3 * np.eye(3)[y] + np.random.default_rng(0).normal(0, 0.6, (120, 3))
    return np.column_stack([*columns, useful]), y


UNIFORM = np.random.default_rng(1).random((120, 20))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize(
    "columns",
    [
        [1.7e9 + 86400 * UNIFORM[:, 0]],
        [1.7e9 + 3600 * UNIFORM[:, 0]],
        [1.7e18 + 1e10 * UNIFORM[:, 0]],
        [2e4 + 7e4 * UNIFORM[:, 0], np.full(120, 1e12)],
        [1e5 * UNIFORM[:, 0] * (UNIFORM[:, 1] < 0.5)],
        [1e4 * UNIFORM[:, :12]],
        [1.7e9 + 3600 * UNIFORM[:, 0], np.zeros((120, 1100))],
    ],
)
def test_a_large_column_does_not_drown_the_others(columns, form):
    x, y = with_columns(*columns)
    model = ConstrainedClassifier().fit(form(x[:60]), y[:60])
    assert model.score(form(x[60:]), y[60:]) > 0.95


def test_a_small_difference_between_large_numbers_counts():
    y = np.arange(120) % 3
    x = np.c_[1.7e9 + 10 * y + UNIFORM[:, 0], UNIFORM[:, 1]]
    assert ConstrainedClassifier().fit(x[:60], y[:60]).score(x[60:], y[60:]) == 1


def test_an_embeddings_main_directions_keep_their_weight():
    x, y = load_digits(return_X_y=True)
    x = PCA(60, random_state=0).fit_transform(x[:600])
    model = ConstrainedClassifier().fit(x[:60], y[:60])
    assert model.score(x[60:], y[60:600]) > 0.78


def test_a_pickle_without_the_newer_attributes_answers_as_before():
    x, y = rated([0, 1, 2])
    model = ConstrainedClassifier().fit(x - x.mean(axis=0), y)
    before = model.predict_proba(x)
    del model.no_label, model._offsets
    model = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(model.predict_proba(x), before, atol=1e-6)
    assert clone(model).get_params()["no_label"] == "auto"


def test_mistakes():
    model = ConstrainedClassifier()
    with pytest.raises(ValueError, match="`groups` has 3 entries"):
        model.fit(X, Y, groups=[1, 2, 3])
    with pytest.raises(ValueError, match="No row of `y` has a label"):
        model.fit(X, [None] * len(X))
    with pytest.raises(ValueError, match="Row 1 of `X` is nan, among texts"):
        model.fit(["a", np.nan], [0, 1])
    with pytest.raises(ValueError, match="MultiLabelBinarizer"):
        model.fit(X[:2], [["a"], ["a", "b"]])
    with pytest.raises(ValueError, match="takes texts"):
        ConstrainedClassifier("hf://a/b").fit(X, Y)


def test_relations_from_a_data_frames_ids():
    rows = pd.DataFrame(
        {"id": [*"dcba"], "group": [None, "g", "g", None]}, [7, 5, 3, 1]
    )
    pairs = pd.DataFrame(
        [
            ["a", "d", "equivalent", None, None, None],
            ["a", "b", "Entails", None, None, None],
            ["c", "d", "excludes", None, "no", "yes"],
            ["a", "c", "equivalent", 0.5, None, None],
        ],
        columns=[
            "first",
            "second",
            "Relation ",
            "confidence",
            "first_label",
            "second_label",
        ],
    )
    found = kc.Relations.from_ids(
        rows.id, pairs, groups=rows.group, labels=["no", "yes"]
    )
    assert found.classes.tolist() == [0, 1, 1, 0]
    assert found.pairs["entails"].tolist() == [[3, 2]]
    assert found.rules.rows.tolist() == [[0, 1]]
    assert found.rules.labels.tolist() == [[1, 0]]
    assert not found.all_certain().classes.any()
    for ids, some, message in [
        ([1, 2], [("1", 2)], "Pair 0 has '1' as its first.* the likes of 1"),
        ([1, 1], [], "holds 1 at the positions 0 and 1"),
        ([1, 2], [(1, 2, "implies")], "the relation 'implies'"),
        ([1, 2], [(1, 2, "entails", "90%")], "the confidence '90%'"),
        ([1, 2], {"a": [1], "b": [2]}, "needs the columns 'first' and 'second'"),
        (rows.id, pairs, "'no' as its first_label, but that is not in `labels`"),
    ]:
        with pytest.raises(ValueError, match=message):
            kc.Relations.from_ids(ids, some)


def test_a_nan_that_became_text_is_no_class_and_no_group():
    X = np.repeat([[0.0], [9.0]], 6, axis=0) + np.linspace(0, 1, 12)[:, None]
    y = np.array([*"aaa", *[np.nan] * 6, *"bbb"])
    with pytest.raises(ValueError, match="no_label='nan'"):
        ConstrainedClassifier().fit(X, y)
    model = ConstrainedClassifier(no_label="nan").fit(X, y, groups=y)
    assert model.predict(X).tolist() == [*"aaaaaabbbbbb"]
    assert kc.Relations(12, groups=y).summary().largest_groups == [3, 3]
