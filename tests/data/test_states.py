"""Labels, and the rules that turn them into a model's states."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import tctl
from tctl._util.codes import rank_keys, rank_rows
from tctl.data.labels import Labels, label_key
from tests.inputs.logs import at, corpus_of, dialogue, fitted, rows_of


@pytest.mark.parametrize(
    "same",
    [
        ["1", " 1 ", "1.0", "1.000", 1, 1.0, np.int8(1), np.float32(1), True, np.True_, "TRUE", "true"],
        ["0", "0.0", "-0.0", -0.0, False, "False"],
        ["0.00001", 1e-5, "1e-05", "1.0E-5"],
        ["-0.5", "-.50"],
        ["0.1", "0.10", ".1", 0.1, np.float32(0.1)],
        ["café", "cafe\u0301", "\u00a0café"],
        ["", " ", None, np.nan],
    ],
)
def test_spellings_of_one_label(same):
    assert len(set(map(label_key, same))) == 1


def test_labels_that_only_look_alike():
    different = [
        "7",
        "007",
        "70",
        "7e1",
        "07.0",
        "NA",
        "None",
        "nan",
        "",
        "9007199254740993",
        "9007199254740992",
    ]
    assert len(set(map(label_key, different))) == len(different)


@given(st.integers(0, 999), st.sampled_from([2, 50, 2**31]), st.integers(0, 6))
def test_rank_rows_equals_sorting_tuples(seed, size, n_columns):
    table = np.random.default_rng(seed).integers(size, size=(8, n_columns))[np.arange(20) % 8]
    ranks, examples = rank_rows(list(table.T), [size] * n_columns, len(table))
    distinct = sorted(set(map(tuple, table)))
    assert ranks.tolist() == [distinct.index(tuple(row)) for row in table]
    assert list(map(tuple, table[examples])) == distinct


def test_a_model_takes_raw_values_in_any_spelling():
    model = fitted([dialogue("1.0 2 good", 5), dialogue("café 3 bad", 1)])
    assert [model.greedy_policy.act(at(value)) for value in (1, "1", " cafe\u0301")] == ["2", "2", "3"]
    assert model.shaping.q(at(np.float64(1)), 2.0) == 0
    assert model.shaping.state_table()["s"] == ["1.0", "café"]


def test_a_new_label_that_differs_only_in_case():
    log, shouted = [dialogue("a x good", 5), dialogue("b y bad", 1)], [dialogue("A x good")]
    with pytest.raises(tctl.InputError, match="differ only in letter case"):
        fitted(log).predict(corpus_of(shouted))
    assert fitted(log).unseen_share(corpus_of(shouted, case="merge")) == 0
    for case, action in (("merge", "x"), ("keep", None)):
        assert tctl.RewardShaping().fit(corpus_of(log, case=case)).greedy_policy.act(at("A")) == action


def test_features_and_final_choose_columns():
    corpus = tctl.simulate.restaurant(300)
    model = tctl.RewardShaping(states=tctl.States(features=["food"], final=["area", "food"])).fit(corpus)
    assert model.state_table()["food"] == ["confirmed", "empty", "filled"]
    assert (model.final_table().columns[:2], len(model.final_table())) == (["area", "food"], 9)
    again = tctl.read(tctl.log_table(corpus), **model.read_options)
    assert_array_equal(model.rewards(again), model.rewards(corpus))


def test_no_features_give_one_state():
    model = fitted([dialogue("a x b", 5, "1"), dialogue("b y b", 1, "0")], states=tctl.States(features=[]))
    assert model.greedy_policy.act({}) == "x"
    assert model.step_reward({}, "y", None, first=True, done=True) == pytest.approx(2 - 4)


def test_an_action_of_several_columns_is_a_tuple():
    rows = [
        row | {"about": row["action"] and "food"}
        for row in rows_of([dialogue("a x b", 5), dialogue("a y c", 1)])
    ]
    model = tctl.RewardShaping().fit(tctl.read(rows, state=["s"], action=["action", "about"]))
    assert model.greedy_policy.act(at("a")) == ("x", "food")
    assert (
        model.q(at("a"), ("y", "food"))
        == model.q(at("a"), {"about": "food", "action": "y"})
        == pytest.approx(-4)
    )
    with pytest.raises(tctl.InputError, match="one label for each"):
        model.q(at("a"), "y")


def state_visits(values, **rules):
    log = [dialogue("_ x end", i % 2)._replace(steps=[(v, "x")], final=v) for i, v in enumerate(values)]
    model = fitted(log, tctl.RewardShaping, states=tctl.States(**rules))
    return model, {row["s"]: row["visits"] for row in model.state_table()}


def test_bins_at_edges():
    model, visits = state_visits(["0.1", "0.5", "0.7", "0.8", "", "NA"], bins={"s": [0.5, 0.8]})
    assert visits == {"": 2, "<0.5": 1, "[0.5, 0.8)": 2, ">=0.8": 1}
    assert model.value(at(-3)) == model.value(at("0.1")) != model.value(at(0.5))
    with pytest.raises(tctl.InputError, match="'high' is not a number"):
        model.value(at("high"))


@pytest.mark.parametrize(
    ("values", "n_bins", "expected"),
    [
        (range(9), 3, {"<3": 3, "[3, 6)": 3, ">=6": 3}),
        ([0] * 20 + [1, 2, 3], 2, {"<1": 20, ">=1": 3}),
        ([1, 2, 3] + [9] * 20, 2, {"<9": 3, ">=9": 20}),
        ([4, 4], 3, {"any": 2}),
    ],
)
def test_bins_by_quantile(values, n_bins, expected):
    assert state_visits(list(map(str, values)), bins={"s": n_bins})[1] == expected


@pytest.mark.parametrize("rule", [{"b": "a", 1.0: "a"}, {"a": ["b", "1"]}])
def test_merging_state_labels(rule):
    model, visits = state_visits(["a", "b", "1", "c"], merge={"s": rule})
    assert visits == {"a": 3, "c": 1}
    assert model.value(at("b")) == model.value(at(1)) == model.value(at("a"))


def test_merging_actions_and_a_misspelt_merge():
    log = [dialogue("a x good", 5), dialogue("a y bad", 1), dialogue("a z meh", 2)]
    model = fitted(log, tctl.RewardShaping, states=tctl.States(merge={"action": {"xy": ["x", "y", "w"]}}))
    assert (model.greedy_policy.act(at("a")), model.q(at("a"), "y")) == ("xy", 0)
    assert "['w']" in model.notes[0]


def test_rare_states_share_one_state_with_unseen_ones():
    model, visits = state_visits(["a", "a", "b", "c"], min_count=2)
    assert visits == {"a": 2, "(rare)": 2}
    assert model.greedy_policy.act(at("new")) == "x"


def test_a_column_of_many_numbers_points_to_bins():
    values = [str(i / 7) for i in range(200)]
    assert "--bins s=3" in state_visits(values)[0].notes[0]
    assert not state_visits(values, bins={"s": 3})[0].notes


@pytest.mark.parametrize(
    "rules",
    [
        {"features": [1]},
        {"bins": {"s": 1}},
        {"bins": {"s": [2, 1]}},
        {"bins": {"s": "3"}},
        {"bins": 3},
        {"merge": {"s": ["a"]}},
        {"merge": {"s": {"x": ["a"], "y": ["a"]}}},
        {"min_count": 0},
    ],
)
def test_bad_rules_are_refused(rules):
    with pytest.raises(tctl.InputError, match=next(iter(rules))):
        tctl.States(**rules)


def test_a_binned_column_takes_true_as_1():
    rows = [{"dialogue": n, "s": n, "action": "x", "score": n} for n in range(3)]
    model = tctl.RewardShaping(states=tctl.States(bins={"s": [0.5, 1.5]})).fit(tctl.read(rows, state=["s"]))
    assert [model.value({"s": flag}) for flag in (False, "TRUE")] == pytest.approx([0, 1])


@given(
    st.lists(
        st.from_regex(
            r" ?(True|false|[aA１\n茶ßΣ]|e?\u0301|ｔｒｕｅ|０．５０|茶\xa0A"
            r"|-?[07]{0,2}(\.[05]{1,2})?([eE][+-]1)?)",
            fullmatch=True,
        ),
        max_size=4,
    ),
    st.sampled_from(["keep", "merge"]),
)
def test_a_column_is_keyed_like_its_labels_one_by_one(values, case):
    keys = [label_key(value, case) for value in values]
    distinct = sorted(set(keys))
    labels, codes = Labels.of("x", values, case)
    assert codes.tolist() == list(map(distinct.index, keys)) == list(map(labels.code, values))
    assert labels.spellings == tuple(values[keys.index(key)].strip() for key in distinct)


@pytest.mark.parametrize("span", [50, 1 << 20, (1 << 55) - 1, 1 << 56, 1 << 62])
def test_rank_keys(span):
    rng = np.random.default_rng(0)
    keys = np.append(rng.choice(rng.integers(span, size=40), 200), [0, span - 1])
    distinct, ranks = np.unique(keys, return_inverse=True)
    assert [part.tolist() for part in rank_keys(keys, span)] == [ranks.tolist(), distinct.tolist()]
