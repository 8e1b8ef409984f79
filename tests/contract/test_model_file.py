"""The model file."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tctl
from tests.inputs.logs import SIX_DIALOGUES

VERSION_1 = Path(__file__).parents[1] / "samples" / "version-1.tctl"
SIX = tctl.read(SIX_DIALOGUES, state=["slot"])


def test_a_version_1_file_opens_whole():
    model = tctl.load(VERSION_1)
    assert repr(model) == "TCTL(states=States(final=()), gamma=0.9, clip_outliers=True)"
    assert model.predict(SIX) == pytest.approx([4.802217, 4.802217, 2.595047, 2.595047, 1.389708, 2.815764])
    assert model.shaping.predict(SIX) == pytest.approx(
        [3.013384, 3.013384, 3.237094, 3.237094, 3.485660, 3.013384]
    )
    assert model.split_table()["value"] == pytest.approx([0.410004, 5.291005], abs=1e-6)
    assert model.greedy_policy.table()["action"] == ["ask", "confirm", "close"]


def test_a_version_1_additive_file_opens_whole():
    model = tctl.load(VERSION_1.with_name("version-1-additive.tctl"))
    assert model.predict(SIX) == pytest.approx(
        [3.153181, 3.153181, 3.478832, 3.478832, 3.804673, 1.9313], abs=1e-6
    )
    assert model.rewards(SIX, start_bonus=True)[:3] == pytest.approx([3.478832, -0.325651, 0.0], abs=1e-6)
    assert model.greedy_policy.table()["slot"] == ["empty", "filled", "sure"]
    assert sum(row["turns"] for row in model.cost_table() if row["kind"] == "turn") == SIX.n_decisions


@pytest.mark.parametrize(
    ("method", "predicted"),
    [
        ("shaping", [5.0, 5.0, 2.672240803, 2.672240803, 1.0, 2.655518395]),
        ("paradise", [4.99999724, 4.99999724, 2.555556683, 2.555556683, 1.333337336, 2.555554819]),
    ],
)
def test_a_version_1_file_predicts_as_it_did_and_saves_as_the_latest(method, predicted, tmp_path):
    tctl.load(VERSION_1.with_name(f"version-1-{method}.tctl")).save(tmp_path / "again")
    model = tctl.load(tmp_path / "again")
    assert model.predict(SIX) == pytest.approx(predicted, abs=1e-9)
    assert model.policy.probabilities({"slot": "empty"}) == pytest.approx({"ask": 6 / 7, "close": 1 / 7})


def test_version_2_files_keep_their_weighted_evidence_and_their_crosses():
    model, heard = tctl.load(VERSION_1.with_name("version-2.tctl")), {"stage": "heard"}
    assert model.policy.act(heard) == "a0"
    assert model.step_reward(heard, "a0", {"stage": "solved"}, done=True) == pytest.approx(
        1.353615867, abs=1e-9
    )
    model = tctl.load(VERSION_1.with_name("version-2-additive.tctl"))
    rewards = [model.step_reward({"mood": 0}, action, {"mood": 1}, done=False) for action in ("a0", "a1")]
    assert rewards == pytest.approx([-0.01863493, -1.039446522], abs=1e-9)


def test_only_a_strict_model_needs_version_4(tmp_path):
    model, state = tctl.load(VERSION_1.with_name("version-4-strict.tctl")), {"stage": "open"}
    assert model.strict
    assert model.step_reward(state, "close", state, done=True) == pytest.approx(-0.206539880, abs=1e-9)
    for strict, version in ((True, 4), (False, 2)):
        tctl.AdditiveReward(strict=strict).fit(SIX, warn=False).save(tmp_path / "model")
        with zipfile.ZipFile(tmp_path / "model") as archive:
            saved = json.loads(archive.read("model.json"))
        assert (saved["version"], "strict" in saved["model"]["params"]) == (version, strict)


@pytest.mark.parametrize("method", tctl.rewards.METHODS.values())
def test_a_saved_model_is_the_same_model(method, tmp_path):
    table = tctl.log_table(tctl.simulate.restaurant(300)).to_arrow()
    corpus = tctl.read(table.append_column("t", table["turn"]), state=["food", "area", "t"])
    states = tctl.States(bins={"t": 3}, merge={"food": {"filled": "confirmed"}}, min_count=40, final=["food"])
    model = method(states=states).fit(corpus, warn=False)
    model.save(tmp_path / "first")
    loaded = tctl.load(tmp_path / "first")
    assert (type(loaded), loaded.get_params()) == (method, model.get_params())
    assert_array_equal(loaded.rewards(corpus), model.rewards(corpus))
    assert_array_equal(loaded.predict(corpus), model.predict(corpus))
    loaded.save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def rewritten(path, changes):
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, changes.get(name, old.read(name)))
    return path


def manifest():
    with zipfile.ZipFile(VERSION_1) as archive:
        return json.loads(archive.read("model.json"))


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    path = rewritten(tmp_path / "new", {"model.json": json.dumps(manifest() | {"version": 99})})
    with pytest.raises(tctl.InputError, match=r"format version 99.*Upgrade"):
        tctl.load(path)


def test_a_missing_or_foreign_file(tmp_path):
    with pytest.raises(tctl.InputError, match="no such model file"):
        tctl.load(tmp_path / "absent")
    with pytest.raises(tctl.InputError, match="not a tctl model"):
        tctl.load(SIX_DIALOGUES)


@pytest.mark.parametrize("path", [None, 3, b"m.tctl", "", "a\0b"])
def test_a_path_that_is_none_is_refused(path):
    for call in (tctl.load, tctl.load(VERSION_1).save):
        with pytest.raises(tctl.InputError, match="path must be"):
            call(path)


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/fd")
def test_a_model_saved_to_an_appending_descriptor_is_whole(tmp_path):
    model = tctl.load(VERSION_1)
    with open(tmp_path / "m.tctl", "ab") as file:
        model.save(f"/dev/fd/{file.fileno()}")
    assert_array_equal(tctl.load(tmp_path / "m.tctl").predict(SIX), model.predict(SIX))


def test_damaged_bytes_are_refused_or_harmless(tmp_path):
    whole, expected, rng = VERSION_1.read_bytes(), tctl.load(VERSION_1).predict(SIX), np.random.default_rng(0)
    refusals = 0
    for position in rng.integers(len(whole), size=200):
        flipped = whole[:position] + bytes([whole[position] ^ 1 << rng.integers(8)]) + whole[position + 1 :]
        for content in (flipped, whole[:position]):
            (tmp_path / "damaged").write_bytes(content)
            try:
                assert_array_equal(tctl.load(tmp_path / "damaged").predict(SIX), expected)
            except tctl.InputError:
                refusals += 1
    assert refusals > 250


def test_every_saved_array_is_checked(tmp_path):
    with zipfile.ZipFile(VERSION_1) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if name != "model.json"}
    hashes = manifest()["model"]["learnt"]["footprint"]["paths"]["$array"][0]
    for name, content in members.items():
        # All ones is -1 as an index and NaN as a value. Only a hash may be anything.
        for wrong in [content + content[:8] + b"\0"] + [b"\xff" * len(content)] * (
            len(content) >= 8 and name != hashes
        ):
            with pytest.raises(tctl.InputError, match="damaged"):
                tctl.load(rewritten(tmp_path / "forged", {name: wrong}))


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        tctl.load(VERSION_1).save(path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("model", b"old")]


@pytest.mark.skipif(os.name != "posix", reason="needs file modes and links")
def test_saving_keeps_a_files_mode_and_follows_links(tmp_path):
    path, link = tmp_path / "model", tmp_path / "current"
    path.touch(0o600)
    link.symlink_to(path)
    tctl.load(VERSION_1).save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, type(tctl.load(path))) == (True, 0o600, tctl.TCTL)
