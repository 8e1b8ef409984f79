"""A model file is untrusted input. Whatever it holds, loading and using it raises only InputError."""

import contextlib
import copy
import functools
import io
import itertools
import json
import os
import pickle
import random
import struct
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tctl
from tctl import trainers
from tctl._util import archive as _archive
from tctl.cli import main
from tctl.rewards import METHODS
from tests.inputs.chats import conversations

N_FORGERIES = int(os.environ.get("TCTL_FORGERIES", 25))
RULES = tctl.States(
    bins={"t": 3},
    merge={"food": {"filled": "confirmed"}},
    min_count=12,
    final=["food"],
    features=["food", "t"],
)
TABLE = {"state": ["food", "area", "t"]}
TASKS = {"group": "task", "hidden": ["trial"]}
CHATS = conversations(30, most_turns=4)
CASES = {
    **{name: (method(), TABLE) for name, method in METHODS.items()},
    **{f"{name} with rules": (method(states=RULES), TABLE) for name, method in METHODS.items()},
    "literal": (tctl.TCTL(evaluation="monte_carlo", floor=0, learner="lspi"), TABLE),
    "feature basis": (tctl.TCTL(basis="features"), TABLE),
    "no state": (tctl.AdditiveReward(states=tctl.States(features=[])), TABLE),
    "two action columns": (tctl.AdditiveReward(), {"state": ["food"], "action": ["action", "again"]}),
    "transcripts": (tctl.TCTL(), {}),
    "learnt states": (tctl.TCTL(states=tctl.States(learn=True)), {}),
    "learnt states of tasks": (tctl.AdditiveReward(states=tctl.States(learn=True)), TASKS),
    "content of a table": (
        tctl.ContentReward(states=RULES),
        {"state": TABLE["state"], "numbers": ["turn_number"]},
    ),
    "content of transcripts": (tctl.ContentReward(agent_text=True), {}),
    "content of tasks": (tctl.ContentReward(), TASKS),
    "content of events": (tctl.ContentReward(), {"speaker": "role", "text": "content"}),
    "selected policy": (None, TABLE),
}
ODD_VALUES = [None, True, False, 0, 1, -1, 2, 7, 2**31, -(2**63), 10**400, 0.0, 0.5, 1.0, 1e308, 5e-324]
ODD_VALUES += [
    np.nan,
    np.inf,
    "",
    " ",
    "x",
    "\0",
    "\x1b[2J",
    "\ud800",
    "food",
    "action",
    "turn",
    "final",
    "next",
]
ODD_VALUES += [[], [[]], [None], [0], [""], ["x", "x"], [["x", "y"]], {}, {"x": 1}, {"$array": []}]
ODD_VALUES += [np.zeros(0), np.array(1), np.arange(3), np.ones((2, 2)), np.ones(1, bool)]
ODD_ENTRIES = {
    "i": [0, 1, 2, -1, 255, 2**31 - 1, 2**32, 2**63 - 1, -(2**63)],
    "f": [0, -1, 0.5, 1, 5e-324, 1e15, 1e308, -1e308, np.nan, np.inf],
    "b": [False, True],
}


@functools.cache
def fitted(case):
    """The model, its corpus, and the name and bytes of its log."""
    model, columns = CASES[case]
    if "speaker" in columns:
        rows = [
            {"dialogue": i, "score": chat["score"], **message}
            for i, chat in enumerate(tctl.simulate.shop_chats(30))
            for message in chat["messages"]
            if message.keys() == {"role", "content"}
        ]
        corpus, log = tctl.read_events(rows, **columns), ("log.json", json.dumps(rows).encode())
    elif "state" not in columns:
        corpus, log = tctl.read_transcripts(CHATS, **columns), ("log.json", json.dumps(CHATS).encode())
    else:
        frame = tctl.log_table(tctl.simulate.restaurant(80)).to_pandas()
        frame = frame.assign(t=frame["turn"].fillna(0) % 4, again=frame["action"], turn_number=frame["turn"])
        corpus, log = tctl.read(frame, **columns), ("log.csv", frame.to_csv(index=False).encode())
    if model is None:
        selection = tctl.select_features(corpus, state=["food", "t"], candidates=["area"], warn=False)
        return selection.policy, corpus, *log
    return model.clone().fit(corpus, warn=False), corpus, *log


def opened(path):
    """The manifest, with the arrays in their places."""
    with zipfile.ZipFile(path) as archive:

        def with_array(node):
            if "$array" not in node:
                return node
            name, kind, shape = node["$array"]
            return np.frombuffer(archive.read(name), kind).reshape(shape).copy()

        return json.loads(archive.read("model.json"), object_hook=with_array)


def forge(path, manifest):
    with zipfile.ZipFile(path, "w") as archive:

        def set_aside(array):
            archive.writestr(name := str(len(archive.filelist)), array.tobytes())
            return {"$array": [name, array.dtype.str, array.shape]}

        archive.writestr("model.json", json.dumps(manifest, default=set_aside))
    return path


def slots(node):
    keys = list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from slots(node[key])


def changed_array(array, rng):
    flat, roll = array.ravel().copy(), rng.random()
    if roll < 0.8 and array.size:
        where = rng.randrange(array.size) if roll < 0.55 else slice(None, None, rng.choice([1, 2]))
        flat[where] = rng.choice([*ODD_ENTRIES[array.dtype.kind], *rng.choices(flat, k=4)])
        return flat.reshape(array.shape)
    rows = np.atleast_1d(array)
    return rng.choice([rows[:0], rows[1:], rows[::-1], rows[None], rows.T, rows.repeat(2, 0), rows != 0])


def mutate(manifest, rng):
    places = list(slots(manifest))
    arrays = [(holder, key) for holder, key in places if isinstance(holder[key], np.ndarray)]
    holder, key = rng.choice(places)
    roll = rng.random()
    if roll < 0.4 and arrays:
        holder, key = rng.choice(arrays)
        holder[key] = changed_array(holder[key], rng)
    elif roll < 0.45 and arrays:
        # Arrays that go together lose a row together, which passes the checks of their shapes.
        holder, key = rng.choice(arrays)
        length = holder[key].shape[:1]
        for holder, key in arrays:
            if length and length[0] and holder[key].shape[:1] == length:
                holder[key] = holder[key][:-1]
    elif roll < 0.55:
        del holder[key]
    elif roll < 0.6:
        holder[key] = rng.choice([[holder[key]], {"x": holder[key]}])
    elif roll < 0.7:
        other, other_key = rng.choice(places)
        holder[key] = copy.deepcopy(other[other_key])
    else:
        holder[key] = copy.deepcopy(rng.choice(ODD_VALUES))


def attempt(call, *arguments, **options):
    with contextlib.suppress(tctl.InputError):
        return call(*arguments, **options)


def ask_everything(part, corpus, states):
    """Calls whichever of these a model, a part of one or a policy has."""
    for name in dir(part):
        if name[0] != "_" and name.endswith("table") and (table := attempt(getattr(part, name))) is not None:
            repr(table), table.to_arrow()
    calls = [(name, (corpus,), {}) for name in ("predict", "rewards", "baselines", "unseen_share", "unlike")]
    for state in states:
        calls += [(name, (state,), {}) for name in ("value", "act", "probabilities")]
        calls += [(name, (state, state["action"]), {}) for name in ("q", "correction")]
        calls += [("act", (state,), {"allowed": [state["action"]]})]
        calls += [("step_reward", (state, state["action"], state), {"first": 0, "done": d}) for d in (0, 1)]
    for name, arguments, options in calls:
        if callable(method := getattr(part, name, None)):
            attempt(method, *arguments, **options)
    repr(part)


def use_live(model):
    if live := attempt(tctl.LiveRewards, model, group=0):
        messages = CHATS[0]["messages"]
        for n, ask in itertools.product(range(len(messages)), [live.state, live.reward, live.expected_score]):
            attempt(ask, messages[: n + 1])
        attempt(live.rewards, messages, done=True)
    attempt(trainers.advantages, model, [chat["messages"] for chat in CHATS[:2]])


def use(model, corpus):
    row = tctl.log_table(corpus.take([0]))[0]
    states = [row, dict.fromkeys(row, "9")]
    parts = [getattr(model, name, None) for name in ("shaping", "aware", "greedy_policy")]
    is_reward = isinstance(model, tctl.RewardModel)
    policy = attempt(getattr, model, "policy", None) if is_reward else model
    for part in [model, policy, *parts]:
        ask_everything(part, corpus, states)
    if is_reward:
        attempt(model.set_params(n_threads=None).rewards, corpus, anchor=True)
        attempt(tctl.audit, model, corpus, n_dialogues=3)
        use_live(model)
    if policy is not None:
        attempt(tctl.evaluate, policy, corpus)
    assert model.read_options.keys() >= {"state"}
    pickle.dumps(model)
    model.save("again.tctl")
    assert repr(tctl.load("again.tctl")) == repr(model)


def forge_and_use(case, seed):
    """Whether the forgery loaded."""
    model, corpus, log, content = fitted(case)
    model.save("real.tctl")
    manifest, rng = opened("real.tctl"), random.Random(f"{case} {seed}")
    for _ in range(rng.choice([1, 1, 2, 3])):
        mutate(manifest, rng)
    # Numbers near the largest there are may overflow, as they would in a real model.
    with np.errstate(all="ignore"):
        if (loaded := attempt(tctl.load, forge("forged.tctl", manifest))) is None:
            return False
        use(loaded, corpus)
        Path(log).write_bytes(content)
        with contextlib.redirect_stderr(io.StringIO()):
            flags = rng.choice([[], ["--turns"], ["--anchor"]])
            assert main(["score", "forged.tctl", log, "-o", "scores.csv", *flags]) in (0, 2)
    return True


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore::tctl.TctlWarning")
@pytest.mark.parametrize("case", CASES)
def test_a_forged_model_is_refused_or_works(case):
    assert {forge_and_use(case, seed) for seed in range(N_FORGERIES)} == {True, False}


def bomb(member, compression, claimed=None):
    """A real model with 30 MB of blanks added to a member, whose size the directory may understate."""
    fitted("tctl")[0].save("real.tctl")
    with zipfile.ZipFile("real.tctl") as real, zipfile.ZipFile("bomb.tctl", "w") as forged:
        for name in sorted(real.namelist(), key=member.__eq__):
            extra = b" " * 30_000_000 * (name == member)
            forged.writestr(name, real.read(name) + extra, compression if extra else None, 1)
        size = real.getinfo(member).file_size
    if claimed:
        content = bytearray(Path("bomb.tctl").read_bytes())
        struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, claimed(size))
        Path("bomb.tctl").write_bytes(content)


@pytest.mark.parametrize(
    ("member", "compression", "claimed"),
    [
        ("arrays/0", zipfile.ZIP_DEFLATED, None),
        ("arrays/0", zipfile.ZIP_DEFLATED, lambda size: size),
        ("arrays/0", zipfile.ZIP_BZIP2, lambda size: size),
        ("arrays/0", zipfile.ZIP_DEFLATED, lambda size: 2**32 - 2),
        ("model.json", zipfile.ZIP_DEFLATED, lambda size: size),
        ("model.json", zipfile.ZIP_DEFLATED, lambda size: 2**30),
    ],
)
def test_sizes_that_lie_are_refused_before_they_are_unpacked(member, compression, claimed):
    bomb(member, compression, claimed)
    tctl.load("real.tctl")
    tracemalloc.start()
    try:
        with pytest.raises(tctl.InputError, match="damaged"):
            tctl.load("bomb.tctl")
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("depth", [900, 200_000])
def test_deep_nesting_is_refused(depth):
    with zipfile.ZipFile("deep.tctl", "w") as archive:
        archive.writestr("model.json", f'{{"format":"tctl","version":1,"model":{"[" * depth}{"]" * depth}}}')
    with pytest.raises(tctl.InputError, match="damaged"):
        tctl.load("deep.tctl")


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_MANIFEST_BYTES"])
def test_a_model_too_large_to_load_is_not_saved(limit, monkeypatch):
    monkeypatch.setattr(_archive, limit, 1000)
    with pytest.raises(tctl.InputError, match="too large"):
        fitted("tctl")[0].save("large.tctl")
    assert not list(Path().iterdir())
