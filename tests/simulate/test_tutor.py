import numpy as np
import pytest

import tctl
from tctl.data.recode import with_columns
from tctl.simulate import right_feedback, tutor


def test_the_default_has_the_papers_shape():
    corpus = tutor()
    assert (len(corpus), len(corpus.features)) == (100, 6)
    assert np.bincount(corpus.group).tolist() == [5] * 20
    assert corpus.actions.columns[0].spellings == ("feedback", "mixed", "no_feedback")
    assert np.ptp(tctl.learning_gain(corpus).reshape(20, 5), axis=1).max() == 0
    assert np.array_equal(corpus.score, tutor().score)
    assert not np.array_equal(corpus.score, tutor(seed=1).score)


@pytest.mark.parametrize("real", [["certainty"], ["certainty", "concept_repeated"], ["frustration"], []])
def test_only_the_right_feedback_raises_the_chance_of_a_correct_answer(real):
    corpus = tutor(400, real=real, noise_features=[2, 11])
    assert corpus.lengths.mean() == pytest.approx(25, abs=1.5)
    assert [len(column) for column in corpus.states.columns[6:]] == [2, 11]

    def per_turn(function):
        kept = [corpus.states.column(name) for name in ("correctness", *real)]
        return tctl.turn_rewards(with_columns(corpus, kept), function)

    right = per_turn(lambda state, action, *_: action == right_feedback(state, real)) == 1
    correct = per_turn(lambda state, action, after, done: after["correctness"] == "correct")
    assert correct[right].mean() - correct[~right].mean() == pytest.approx(0.35 if real else 0, abs=0.015)


def test_the_command_writes_the_same_corpus(run):
    run("simulate tutor --students 6 -n 2 --seed 3 --real frustration --noise-features 2,5 -o log.csv")
    corpus = tutor(6, 2, seed=3, real=["frustration"], noise_features=[2, 5])
    read = tctl.read("log.csv", state=corpus.features)
    assert tctl.log_table(read).to_arrow().to_pydict() == tctl.log_table(corpus).to_arrow().to_pydict()
    assert "`tctl simulate tutor`" in run("simulate --students 3", status=2).err
    assert "`tctl simulate restaurant`" in run("simulate tutor --noise 1", status=2).err


@pytest.mark.parametrize(
    "options",
    [{"students": 0}, {"real": ["mood"]}, {"effect": 2}, {"noise_features": 5}, {"noise_features": [1]}],
)
def test_bad_arguments(options):
    with pytest.raises(tctl.InputError):
        tutor(**options)
