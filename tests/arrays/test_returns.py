import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from tctl import InputError, discounted_returns
from tctl._core.arrays import returns as kernel
from tctl.arrays import returns as module
from tests.oracles import naive_arrays as naive

gammas = st.sampled_from([0.0, 0.5, 0.99, 1.0])


def episodes(lengths, seed=0):
    offsets = np.cumsum([0, *lengths])
    return np.random.default_rng(seed).normal(size=offsets[-1]), offsets


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(module, "PIECE_STEPS", 20_000)


def test_worked_example():
    assert discounted_returns([1, 2, 4, 8], [0, 0, 3, 3, 4, 4], 0.5).tolist() == [3, 4, 4, 8]


@pytest.mark.parametrize("offsets", [[0], [0, 0, 0]])
def test_no_steps(offsets):
    assert discounted_returns([], offsets, 0.9).shape == (0,)


@given(st.lists(st.integers(0, 9) | st.integers(0, 8000), max_size=12), gammas, st.sampled_from("fd"))
def test_short_episodes_get_the_bits_of_the_plain_loop(lengths, gamma, dtype):
    rewards, offsets = episodes(lengths)
    rewards = rewards.astype(dtype)
    np.testing.assert_array_equal(
        discounted_returns(rewards, offsets, gamma), naive.returns(rewards, offsets, gamma)
    )


@given(st.integers(0, 40), gammas)
def test_discounted_sum(n, gamma):
    rewards, _ = episodes([n])
    assert kernel.discounted_sum(rewards, gamma) == pytest.approx(rewards @ gamma ** np.arange(n), abs=1e-12)


@pytest.mark.parametrize("gamma", [0, 0.9, 0.99999, 1])
@pytest.mark.parametrize(
    "lengths", [[100_003], [5, 70_000, 0, 0, 3, 45_000, 1], [20_000] * 5, [40_000] * 3, [7, 0, 30] * 3000]
)
@pytest.mark.usefixtures("small_pieces")
def test_pieces_join_up_on_any_number_of_threads(lengths, gamma):
    rewards, offsets = episodes(lengths)
    found = discounted_returns(rewards, offsets, gamma, n_threads=1)
    np.testing.assert_allclose(found, naive.returns(rewards, offsets, gamma), atol=1e-9)
    np.testing.assert_array_equal(found, discounted_returns(rewards, offsets, gamma, n_threads=3))


def test_an_episode_of_millions_of_steps():
    rewards, offsets = episodes([3_200_001])
    expected = lfilter([1], [1, -0.999999], rewards[::-1])[::-1]
    assert np.abs(discounted_returns(rewards, offsets, 0.999999) - expected).max() < 1e-7


@pytest.mark.parametrize("dtype", ["i1", "u8", "f2", ">f8", "g", object])
def test_any_real_type_and_layout(dtype):
    rewards = np.array([1, 0, 2, 0, 4, 0], dtype)[::2]
    rewards.flags.writeable = False
    assert discounted_returns(rewards, np.array([0, 2, 3], dtype), 0.5).tolist() == [2, 2, 4]


@pytest.mark.parametrize(
    ("rewards", "offsets", "gamma", "message"),
    [
        ([1, 2], [0, 1], 0.9, r"from 0 to len\(rewards\) = 2"),
        ([1, 2], [1, 2], 0.9, "runs from 1 to 2"),
        ([1, 2], [], 0.9, "offsets is empty"),
        ([1, 2], [0, 9, 2], 0.9, r"offsets\[2\] is 2"),
        ([1, 2], [0, -1, 2], 0.9, r"offsets\[1\] is -1"),
        ([], [0, 5, 0], 0.9, r"offsets\[2\] is 0"),
        ([1, 2], [0, 0.5, 2], 0.9, r"offsets\[1\] is 0.5"),
        ([1, 2], [0, np.nan, 2], 0.9, r"offsets\[1\] is nan"),
        ([[1, 2]], [0, 2], 0.9, r"rewards has shape \(1, 2\)"),
        ([[1, 2], [3]], [0, 2], 0.9, "rectangular"),
        (["1", "2"], [0, 2], 0.9, "real numbers"),
        ([1j, 2], [0, 2], 0.9, "real numbers"),
        ([1, None], [0, 2], 0.9, "real numbers"),
        (np.ma.array([1, 2], mask=[0, 1]), [0, 2], 0.9, "masked"),
        ([1, np.inf], [0, 1, 2], 0, r"rewards\[1\] is inf"),
        ([1e308, 1e308], [0, 2], 1, "overflow"),
        ([1, 2], [0, 2], 1.1, "gamma"),
    ],
)
def test_bad_input(rewards, offsets, gamma, message):
    with pytest.raises(InputError, match=message):
        discounted_returns(rewards, offsets, gamma)
    if isinstance(rewards, list) and all(isinstance(reward, int | float) for reward in rewards):
        with pytest.raises(InputError, match=message):
            discounted_returns(np.array(rewards, float), np.array(offsets), float(gamma))


@pytest.mark.parametrize(
    "rewards",
    [
        np.array([1.0, 0, 2, 0, 4])[::2],
        np.array([4.0, 2, 1])[::-1],
        np.array([1, 2, 4], ">f8"),
        np.array([1, 2, 4], np.dtype(float).newbyteorder().newbyteorder()),
        np.frombuffer(b"-" + np.array([1.0, 2, 4]).tobytes(), offset=1),
        np.array([1, 2, 4]),
    ],
)
@pytest.mark.parametrize("dtype", ["i8", "u8", "i4", ">i8", "f8"])
def test_arrays_that_are_nearly_in_the_kernels_form(rewards, dtype):
    assert discounted_returns(rewards, np.array([0, 2, 3], dtype), 0.5).tolist() == [2, 2, 4]


@pytest.mark.parametrize(
    "rewards", [np.zeros(2, "M8[s]"), np.zeros(2, "V0"), np.zeros((2, 1)), np.array(1.0)]
)
def test_arrays_that_are_not_rewards(rewards):
    with pytest.raises(InputError, match="rewards"):
        discounted_returns(rewards, np.array([0, rewards.size]), 0.5)


@pytest.mark.usefixtures("small_pieces")
def test_one_bad_entry_is_found_anywhere():
    rng = np.random.default_rng(0)
    rewards, offsets = episodes([*rng.integers(0, 3000, 40), 30_000, 2])
    for step in rng.integers(len(rewards), size=100):
        with pytest.raises(InputError, match=rf"rewards\[{step}\] is nan"):
            discounted_returns(np.where(np.arange(len(rewards)) == step, np.nan, rewards), offsets, 0.5)
    for i in range(1, len(offsets) - 1):
        for wrong in (-(2**63), offsets[i - 1] - 1, offsets[i + 1] + 1, offsets[i + 1] + 30_000, 2**63 - 1):
            with pytest.raises(InputError, match="below the offset before"):
                discounted_returns(rewards, np.r_[offsets[:i], wrong, offsets[i + 1 :]], 0.5)
