"""No public call crashes the interpreter, whatever its arguments. `.ci/checked` sees the near misses too."""

import contextlib
import dataclasses
import inspect
import random
from functools import partial

import numpy as np
import pytest
from scipy import sparse

import tctl
from tctl import simulate, trainers
from tctl.hiive import mdptoolbox as hiive
from tctl.mdptoolbox import example, mdp, util
from tctl.rewards import METHODS
from tests.inputs.chats import call, conversations, reply, result, user

pytestmark = pytest.mark.filterwarnings("ignore::tctl.TctlWarning")


def log(lengths, state=lambda i, t: (i + t) % 3, action=lambda i, t: i // 2 % 2, **by_dialogue):
    columns = {"score": lambda i: i % 5, "completed": lambda i: i % 2} | by_dialogue
    rows = [
        {"dialogue": i, "s": state(i, t), "u": (i // 3 + t) % 2, "action": action(i, t), "reward": t}
        | {name: column(i) for name, column in columns.items()}
        for i, length in enumerate(lengths)
        for t in range(length)
    ]
    return tctl.read(rows, state=["s", "u"])


ORDINARY = log([1, 2, 3] * 10, group=lambda i: i // 2, pre=lambda i: 0.1, post=lambda i: i // 2 / 20)
DEGENERATE = {
    "one decision": log([1]),
    "two decisions": log([1, 1]),
    "one-turn dialogues": log([1] * 120),
    "one state and action": log([1] * 30, lambda i, t: 0, lambda i, t: 0),
    "one long dialogue": log([300]),
    "one long among one-turn": log([1] * 30 + [3000]),
    "only loops": log([4] * 30, lambda i, t: 0),
    "no state twice": log([3] * 90, lambda i, t: 3 * i + t),
    "no action twice": log([3] * 90, action=lambda i, t: 3 * i + t),
    "no score": log([2] * 30, score=lambda i: None),
    "two scores": log([2] * 30, score=lambda i: i if i < 2 else None),
    "equal scores": log([2] * 30, score=lambda i: 1),
    "huge scores": log([2] * 30, score=lambda i: (i % 3 - 1) * 1.7e308),
    "tiny scores": log([2] * 30, score=lambda i: i % 3 * 5e-324),
    "one group": log([2] * 30, group=lambda i: "g"),
    "every outcome": log([2] * 48, completed=lambda i: f"o{i % 16}"),
    "unused transitions": ORDINARY.take([0, 3, 6, 9, 12, 15] * 3),
}


def fit_and_use(corpus, method, **params):
    model = method(**params).fit(corpus)
    for other in (corpus, ORDINARY):
        model.predict(other), model.rewards(other, anchor=True)
    repr(model.greedy_policy), repr(model.policy)


def estimate_and_use(corpus, **options):
    model = tctl.estimate_mdp(corpus, **options)
    return model.ecr_interval(n_draws=5), model.table()


FEATURES = {"state": ["s"], "candidates": ["u"], "min_count": 1, "n_draws": 5}
ON_A_CORPUS = [
    *(partial(fit_and_use, method=method) for method in METHODS.values()),
    partial(fit_and_use, method=tctl.AdditiveReward, states=tctl.States(features=[])),
    partial(fit_and_use, method=tctl.TCTL, states=tctl.States(min_count=10**6)),
    partial(fit_and_use, method=tctl.TCTL, evaluation="monte_carlo", learner="lspi", basis="features"),
    partial(tctl.compare, n_folds=2),
    partial(tctl.learning_curve, sizes=[1, 10], repeats=3),
    partial(tctl.convergence, n_orders=2, min_count=2),
    partial(tctl.rank_features, **FEATURES),
    partial(tctl.select_features, **FEATURES | {"min_count": 50}),
    estimate_and_use,
    partial(tctl.advise, randomised=True, min_dialogues=2),
    partial(tctl.evaluate, lambda state: 0),
    lambda corpus: tctl.ContentReward().fit(corpus).rewards(corpus),
    tctl.review,
    tctl.log_table,
    tctl.learning_gain,
    simulate.fit_user,
]


def n_not_refused(uses, corpus):
    n_used = 0
    for use in uses:
        with contextlib.suppress(tctl.InputError):
            repr(use(corpus))
            n_used += 1
    return n_used


@pytest.mark.parametrize("name", DEGENERATE)
def test_a_degenerate_corpus_is_used_or_refused(name):
    assert 0 < n_not_refused(ON_A_CORPUS, DEGENERATE[name]) < len(ON_A_CORPUS)


def chats(messages, n=40, **fields):
    fields = {"score": lambda i: i % 5} | fields
    return [
        {"messages": messages(i), "release": i % 2} | {name: field(i) for name, field in fields.items()}
        for i in range(n)
    ]


EXCHANGE = [user("Where is it?"), call("find"), result(), reply("Here.")]
DEGENERATE_CHATS = {
    "one chat": chats(lambda i: EXCHANGE, n=1),
    "no words": chats(lambda i: [user(""), reply("")] * (1 + i % 3)),
    "no user": chats(lambda i: [reply()] * (1 + i % 3)),
    "only calls": chats(lambda i: [call(f"tool_{i % 3}"), result("")] * (1 + i % 3)),
    "only punctuation": chats(lambda i: [user("?!. " * i), reply("…")] * 2),
    "one endless word": chats(lambda i: [user("a" * 70_000 * (i % 2)), reply(), user("字" * 30_000)]),
    "odd characters": chats(lambda i: [user("\0\x7f\u0301\U0010ffff"[i % 4] * i), reply("\U0001f600")] * 2),
    "no tool twice": chats(lambda i: [user(), call(f"tool_{i}"), result(), reply()]),
    "300 calls at once": chats(lambda i: [user(), call(*map(str, range(300 if i == 0 else 1))), result()]),
    "one long among short": chats(lambda i: EXCHANGE * (700 if i == 7 else 1)),
    "all alike": chats(lambda i: EXCHANGE),
    "no score": chats(lambda i: EXCHANGE, score=lambda i: None),
    "equal scores": chats(lambda i: EXCHANGE * (1 + i % 2), score=lambda i: 1),
    "huge scores": chats(lambda i: EXCHANGE * (1 + i % 2), score=lambda i: (i % 3 - 1) * 1.7e308),
    "tiny scores": chats(lambda i: EXCHANGE * (1 + i % 2), score=lambda i: i % 3 * 5e-324),
    "one task": chats(lambda i: EXCHANGE * (1 + i % 2), group=lambda i: "g"),
    "all cut off": chats(lambda i: EXCHANGE, truncated=lambda i: True, score=lambda i: None),
}


def fit_and_follow(corpus, model, runs):
    model = model.clone().fit(corpus)
    model.rewards(corpus), tctl.audit(model, corpus, n_dialogues=3)
    for run in runs[:8]:
        tctl.LiveRewards(model).rewards(run["messages"], done=True)
    return trainers.advantages(model, [run["messages"] for run in runs[:8]])


@pytest.mark.parametrize("name", DEGENERATE_CHATS)
def test_degenerate_chats_are_used_or_refused(name):
    runs = DEGENERATE_CHATS[name]
    corpus = tctl.read_transcripts(runs, keep=["release"])
    models = tctl.ContentReward(agent_text=True), tctl.AdditiveReward(states=tctl.States(learn=True))
    uses = [
        *(partial(fit_and_follow, model=model, runs=runs) for model in models),
        partial(tctl.compare, n_folds=2),
        partial(tctl.compare_releases, by="release"),
        tctl.review,
    ]
    is_useless = name in ("one chat", "no score", "equal scores", "huge scores", "all cut off")
    assert (n_not_refused(uses, corpus) == 0) == is_useless


def broken(matrix, part, value):
    """A sparse matrix that SciPy would not have built."""
    matrix = matrix.copy()
    getattr(matrix, part)[1] = value
    return matrix


def variants(value):
    """Odd values of any kind, and near misses of this one."""
    yield from [None, True, "", "s", b"x", 0, 1, -1, 2**31, 2**63, 10**400, 0.5, 1 - 1e-16, 5e-324, 1e308]
    yield from [np.nan, np.inf, 1j, [], [[]], [0], [-1], [2**62], ["s"], [None], {}, {"s": 1}, object(), len]
    yield from [np.empty((0, 0)), np.empty((3, 0)), np.array(1), np.ones((1, 1, 1)), sparse.csr_array((1, 1))]
    if isinstance(value, np.ndarray):
        yield from [
            value[:0],
            value[:1],
            value[:-1],
            value[::-1],
            value.T,
            value[None],
            np.asfortranarray(value),
        ]
        yield from (value.astype(kind) for kind in (">f8", "f2", "i1", "u8", "O", "?"))
        yield np.frombuffer(b"\0" + value.tobytes(), value.dtype, offset=1).reshape(value.shape)
        yield np.broadcast_to(value.flat[0], value.shape)
        for entry in (0, -1, 2**31 - 1, 2**62, np.nan, np.inf, 1e308):
            yield np.full(value.shape, entry)
            yield np.where(np.arange(value.size).reshape(value.shape) == 1, np.array(entry), value)
    if isinstance(value, np.ndarray) and value.ndim in (2, 3):
        for form in (sparse.csr_array, sparse.csc_array, sparse.coo_array):
            first, *rest = map(form, value) if value.ndim == 3 else [form(value)]
            parts = ("row", "col") if form is sparse.coo_array else ("indices", "indptr")
            for matrix in [first, *(broken(first, part, n) for part in parts for n in (-(10**8), 10**8))]:
                yield [matrix, *rest] if rest else matrix


def solved(solver):
    def run(**arguments):
        return solver(**arguments).run()

    run.__signature__, run.__name__ = inspect.signature(solver), solver.__name__
    return run


def rebuilt(**fields):
    corpus = dataclasses.replace(ORDINARY, **fields)
    tctl.TCTL().fit(corpus), tctl.learning_curve(corpus, [10], repeats=1)
    tctl.convergence(corpus, n_orders=1, outcome="reward")


RNG = np.random.default_rng(0)
MODEL, ROW = tctl.TCTL().fit(ORDINARY, warn=False), {"s": 0, "u": 1}
P, R = example.forest(4)
SAMPLES = {"features": RNG.random((9, 2)), "next_features": RNG.random((9, 2)), "rewards": RNG.random(9)}
SAMPLES |= {"actions": np.arange(9) % 2, "done": np.arange(9) > 5, "gamma": 0.5, "sample_weight": np.ones(9)}
TOOLBOX = {"transitions": P, "reward": R}
LOG = {"corpus": ORDINARY}
CHATS = tctl.read_transcripts(conversations(30, most_turns=3), keep=["trial"])
CONTENT = tctl.ContentReward().fit(CHATS, warn=False)
EVENTS = [{"dialogue": i // 4, "speaker": ("user", "bot")[i % 2], "text": "Hi", "score": 1} for i in range(8)]
CALLS = [
    (tctl.solve, {"P": P.swapaxes(0, 1).reshape(8, 4), "R": R, "gamma": 0.9}),
    (tctl.discounted_returns, {"rewards": np.ones(5), "offsets": np.array([0, 2, 5]), "gamma": 0.9}),
    (tctl.lspi, SAMPLES | {"next_allowed": np.ones((9, 2), bool)}),
    (tctl.lstdq, SAMPLES | {"next_actions": np.arange(9) % 2}),
    (tctl.lspi(**SAMPLES).greedy, {"features": SAMPLES["features"], "allowed": np.ones((9, 2), bool)}),
    (tctl.kappa, {"confusion": np.eye(2)}),
    (tctl.performance_function, {"satisfaction": np.arange(3.0), "measures": {"turns": [1, 5, 2]}}),
    (tctl.read, {"source": tctl.log_table(ORDINARY).to_arrow(), "state": ["s"]}),
    (tctl.read_transcripts, {"source": conversations(3, most_turns=2)}),
    (tctl.transcript_features, {"messages": []}),
    (tctl.read_events, {"source": EVENTS}),
    (lambda **params: tctl.ContentReward(**params).fit(CHATS), CONTENT.get_params()),
    (tctl.LiveRewards, {"model": CONTENT}),
    (tctl.LiveRewards(CONTENT).rewards, {"messages": EXCHANGE}),
    (trainers.advantages, {"model": CONTENT, "runs": [EXCHANGE, EXCHANGE * 2]}),
    (tctl.audit, {"reward": CONTENT, "corpus": CHATS, "n_dialogues": 3}),
    (tctl.review, {"corpus": CHATS}),
    (tctl.compare_releases, {"corpus": CHATS, "by": "trial"}),
    (tctl.States, {}),
    (partial(fit_and_use, ORDINARY, tctl.TCTL), tctl.TCTL().get_params()),
    (partial(fit_and_use, ORDINARY, tctl.AdditiveReward), tctl.AdditiveReward().get_params()),
    (MODEL.rewards, LOG),
    (MODEL.step_reward, {"state": ROW, "action": 0, "next_state": ROW, "first": True, "done": False}),
    (MODEL.greedy_policy.act, {"state": ROW}),
    (ORDINARY.take, {"dialogues": np.arange(4)}),
    (ORDINARY.with_scores, {"scores": ORDINARY.score}),
    (rebuilt, {name: getattr(ORDINARY, name) for name in ("steps", "offsets", "outcome", "group", "reward")}),
    (tctl.compare, LOG | {"models": [tctl.TCTL()], "n_folds": 2}),
    (tctl.learning_curve, LOG | {"sizes": np.array([5, 9]), "repeats": 2}),
    (tctl.learning_curve, LOG | {"sizes": [4], "splits": np.arange(8).reshape(2, 4)}),
    (tctl.convergence, LOG | {"n_orders": 2, "min_count": 2}),
    (tctl.estimate_mdp, LOG | {"outcome": ORDINARY.score}),
    (tctl.rank_features, LOG | FEATURES),
    (tctl.select_features, LOG | FEATURES),
    (tctl.advise, LOG | {"randomised": True, "min_dialogues": 2}),
    (tctl.evaluate, LOG | {"policy": MODEL.policy}),
    (MODEL.safe_policy, {}),
    (MODEL.policy.act, {"state": ROW}),
    (tctl.learning_gain, LOG),
    (tctl.median_split, LOG | {"values": ORDINARY.post}),
    (tctl.turn_rewards, LOG | {"reward": lambda *transition: 1}),
    (simulate.restaurant, {"n": 5}),
    (simulate.tutor, {"students": 2}),
    (simulate.true_score, {"policy": None}),
    (simulate.fit_user, {"corpus": simulate.restaurant(20, annotate=True)}),
    (solved(mdp.FiniteHorizon), TOOLBOX | {"discount": 0.9, "N": 3, "h": np.ones(4)}),
    (solved(mdp.PolicyIteration), TOOLBOX | {"discount": 0.9, "policy0": np.zeros(4, int)}),
    (solved(mdp.PolicyIterationModified), TOOLBOX | {"discount": 0.9, "reward": P}),
    (solved(mdp.QLearning), TOOLBOX | {"discount": 0.9, "skip_check": True}),
    (solved(hiive.mdp.QLearning), {"transitions": P, "reward": R, "gamma": 0.9}),
    (solved(mdp.RelativeValueIteration), TOOLBOX | {"max_iter": 20}),
    (solved(mdp.ValueIteration), TOOLBOX | {"discount": 0.9, "initial_value": np.ones(4)}),
    (solved(mdp.ValueIterationGS), TOOLBOX | {"discount": 0.9, "skip_check": True}),
    (util.check, {"P": P, "R": R}),
    (util.checkSquareStochastic, {"matrix": P[0]}),
    (util.isStochastic, {"matrix": P[0]}),
    (util.isNonNegative, {"matrix": P[0]}),
]


def odd_arguments(function, sound):
    named = (p.name for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD)
    # This only says how long to go on for, and a huge one is obeyed.
    for name in sorted({*named, *sound} - {"n_iter"}):
        for value in variants(sound.get(name)):
            yield name, value


@pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::UserWarning", "ignore::scipy.sparse.SparseEfficiencyWarning"
)
@pytest.mark.parametrize(("function", "sound"), CALLS, ids=lambda value: getattr(value, "__name__", ""))
def test_an_odd_argument_is_used_or_refused(function, sound):
    function(**sound)
    rng = random.Random(0)
    for name, value in odd_arguments(function, sound):
        first = value[0] if isinstance(value, list) and value else value
        misaligned = isinstance(value, np.ndarray) and not value.flags.aligned
        if rng.random() < 0.2 or misaligned or sparse.issparse(first):
            # Python's own words will do for a value of quite the wrong type.
            with contextlib.suppress(ValueError, TypeError, OverflowError):
                function(**sound | {name: value})
