"""Relations that may be wrong: confidences, and finding the doubtful ones."""

import numpy as np
import pytest

import keras_constraints as kc
from keras_constraints.core import screening
from keras_constraints.core.answers import MULTI_LABEL, SINGLE_LABEL


def answers_for(labels, sure=0.9, classes=3):
    rest = (1 - sure) / (classes - 1)
    return np.where(np.eye(classes)[labels] == 1, sure, rest)


def screen(answers, relations, kind=SINGLE_LABEL, **more):
    return screening.screen(lambda rows: (answers[rows], kind), relations, **more)


def two_chains():
    """Rows 0 to 4 and 5 to 9. The last pair joins the two by mistake."""
    pairs = [(n, n + 1) for n in range(9) if n != 4]
    return [*pairs, (4, 5)], answers_for([0] * 5 + [1] * 5)


def test_one_false_pair_does_not_merge_two_classes():
    pairs, answers = two_chains()
    relations = kc.Relations(10, equivalent=pairs, confidence=0.9)
    found = screen(answers, relations)
    assert found.kept.tolist() == [True] * 8 + [False]
    assert found.doubt.argmax() == 8
    assert kc.reconcile(answers, relations).argmax(1).tolist() == [0] * 5 + [1] * 5


@pytest.mark.parametrize("confidence", [None, 1])
def test_certain_pairs_stay_exact(confidence):
    pairs, answers = two_chains()
    relations = kc.Relations(10, equivalent=pairs, confidence=confidence)
    assert np.ptp(kc.reconcile(answers, relations), axis=0).max() < 1e-6


def test_only_pairs_declared_certain_escape_a_check():
    pairs, answers = two_chains()
    undeclared = kc.Relations(10, equivalent=pairs)
    assert screen(answers, undeclared).kept.all()
    stated = kc.Relations(10, equivalent=pairs, confidence=np.nan)
    assert screen(answers, stated, doubt_all=True).kept.tolist()[-2:] == [True, False]
    certain = kc.Relations(10, equivalent=pairs, confidence=1)
    assert screen(answers, certain, doubt_all=True).kept.all()


def test_a_group_corrects_an_unsure_row_and_lets_a_sure_one_go():
    answers = answers_for([0, 0, 0, 0, 1, 2])
    answers[4], answers[5] = [0.4, 0.5, 0.1], [0.001, 0.001, 0.998]
    relations = kc.Relations(6, groups=["g"] * 6, confidence={"groups": 0.9})
    assert kc.reconcile(answers, relations).argmax(1).tolist() == [0, 0, 0, 0, 0, 2]


def test_labels_outweigh_answers():
    relations = kc.Relations(4, groups=[1, 1, 1, 1], confidence=0.9)
    answers, y = answers_for([0, 0, 0, 0]), np.array([0, 0, -1, 1])
    found = screen(answers, relations, y=y, labelled=y >= 0)
    assert found.kept.tolist() == [True, True, True, False]


@pytest.mark.parametrize("kind", [SINGLE_LABEL, MULTI_LABEL])
def test_an_uncertain_rule_gives_way_only_to_sure_answers(kind):
    yes = np.array([[0.999], [0.001], [0.6], [0.4], [0.999], [0.999]])
    relations = kc.Relations(
        6, entails=[(0, 1), (2, 3)], excludes=[(4, 5)], confidence=0.9
    )
    assert screen(yes, relations, kind).kept.tolist() == [False, True, False]
    reconciled = kc.reconcile(yes, relations, kind=kind).ravel()
    assert reconciled == pytest.approx([0.999, 0.001, 0.5, 0.5, 0.999, 0.999], abs=1e-5)


@pytest.mark.parametrize("share", [0.0, 0.2, 0.6])
def test_the_share_of_wrong_rows_is_estimated(share):
    random, groups = np.random.default_rng(0), np.arange(2000) // 20
    labels = groups % 20
    # A calibrated model that is right nine times in ten.
    mistaken = (labels + random.integers(1, 20, 2000)) % 20
    answers = answers_for(
        np.where(random.random(2000) < 0.9, labels, mistaken), 0.9, 20
    )
    wrong = random.random(2000) < share
    given = np.where(wrong, random.integers(100, size=2000), groups)
    found = screen(answers, kc.Relations(2000, groups=given), doubt_all=True)
    assert found.doubt.mean() == pytest.approx(share, abs=0.05)
    assert (~found.kept).sum() >= 0.8 * wrong.sum()
    assert (~found.kept[~wrong]).mean() <= (0.12 if share else 0)


def test_overconfident_answers_are_calibrated():
    said = np.zeros(100, int)
    truth = np.eye(3)[[0] * 60 + [1] * 20 + [2] * 20]
    answers = answers_for(said, 0.999)
    calibrate = screening.calibrator(answers, SINGLE_LABEL, truth)
    assert calibrate(answers)[0] == pytest.approx([0.6, 0.2, 0.2], abs=1e-3)


def test_a_subset_keeps_the_confidences():
    confidence = {"equivalent": [0.9, 1]}
    relations = kc.Relations(5, equivalent=[(0, 1), (3, 4)], confidence=confidence)
    answers = answers_for([0, 1, 0, 1], 0.9999)
    reconciled = kc.reconcile(answers, relations.subset([4, 3, 1, 0]))
    assert reconciled[0] == pytest.approx(reconciled[1])
    assert reconciled[2:] == pytest.approx(answers[2:])


@pytest.mark.parametrize(
    ("confidence", "message"),
    [
        (1.5, "holds 1.5"),
        ({"group": 0.5}, "has the key 'group'"),
        ({"equivalent": [0.5]}, "one for each of its 2 entries"),
        ("high", "must be one number"),
    ],
)
def test_a_bad_confidence_is_named(confidence, message):
    with pytest.raises(ValueError, match=message):
        kc.Relations(4, [0, 0, 1, 1], [(0, 1), (2, 3)], confidence=confidence)
