"""Relations that may be wrong: confidences, and finding the doubtful ones."""

import numpy as np
import pytest

import keras_constraints as kc
from keras_constraints.solvers import screening
from keras_constraints.solvers.answers import MULTI_LABEL, SINGLE_LABEL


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


@pytest.mark.parametrize("labelled", [False, True])
def test_rows_that_share_only_some_labels_are_not_merged(labelled):
    y = np.array([[1, 1, 0]] * 3 + [[1, 0, 1]])
    relations = kc.Relations(4, groups=[0] * 4, confidence=0.9)
    known = {"y": y} if labelled else {}
    found = kc.reconcile(y.clip(0.001, 0.999), relations, kind=MULTI_LABEL, **known)
    assert (found > 0.5).tolist() == (y == 1).tolist()


def test_a_group_corrects_one_unsure_label_of_several():
    answers = np.array([[0.9, 0.9, 0.1]] * 3 + [[0.9, 0.4, 0.1]])
    relations = kc.Relations(4, groups=[0] * 4, confidence=0.9)
    assert kc.reconcile(answers, relations, kind=MULTI_LABEL)[3, 1] > 0.5


def test_of_contradictory_rules_the_most_doubtful_gives_way():
    def reconcile(*confidence):
        relations = kc.Relations(
            3, entails=[(0, 1), (1, 2)], confidence={"entails": confidence}
        )
        labelled = np.array([True, False, True])
        return kc.reconcile([0.5] * 3, relations, y=[1, 0, 0], labelled=labelled)

    assert reconcile(0.9, 0.8).tolist() == [1, 1, 0]
    assert reconcile(0.9, 1).tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match="contradict"):
        reconcile(1, 1)


def test_a_subset_keeps_a_certain_chain_beside_uncertain_pairs():
    pairs, confidence = [(0, 1), (1, 2), (3, 4)], {"equivalent": [1, 1, 0.9]}
    subset = kc.Relations(5, equivalent=pairs, confidence=confidence).subset(
        [0, 2, 3, 4]
    )
    assert kc.reconcile([0.9, 0.3, 0.6, 0.6], subset)[:2] == pytest.approx(0.6)


def test_a_row_that_is_alone_in_its_group_is_no_suspect():
    relations = kc.Relations(3, groups=["a", "a", "b"], confidence=0.3)
    assert screen(answers_for([0, 0, 1]), relations).links.rows[:, 0].tolist() == [0, 1]
