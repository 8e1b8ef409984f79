"""The sums behind the shuffles and the resamples of `advise`."""

import numpy as np
import pytest
from scipy import sparse

import tctl
from tctl._core.studies import swaps
from tctl.studies.advice import resamples
from tctl.studies.advice.sides import PlacedRows


def some_rows(n_places, rng):
    dense = rng.random((6, n_places)) * (rng.random((6, n_places)) < rng.random((6, 1)))
    dense[2], wanted = 0, np.array([5, 0, 2, 3])
    return PlacedRows.of(sparse.csr_array(dense), wanted), dense[wanted]


@pytest.mark.parametrize(("n_places", "n_rotations"), [(3, 1), (7, 25), (500, 20), (500, 41)])
def test_rotated_sums_equal_their_twin(n_places, n_rotations):
    rng = np.random.default_rng(n_rotations)
    (rows, dense), scores = some_rows(n_places, rng), rng.normal(size=n_places)
    part = np.sort(rng.integers(4, size=n_places))
    rotated = np.column_stack([np.roll(scores, -k) for k in range(n_rotations)])
    expected = [[(dense * (part == each)) @ rotated**power for each in range(4)] for power in (1, 2)]
    found = swaps.rotated_sums(*rows, np.bincount(part, minlength=4).cumsum(), scores, n_rotations)
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("n_bundles", [1, 9, 400])
def test_bundled_sums_equal_their_twin(n_bundles):
    rng = np.random.default_rng(n_bundles)
    (rows, dense), scores = some_rows(200, rng), rng.normal(size=200)
    bundle = rng.integers(n_bundles, size=200, dtype=np.int32)
    sums, *where = swaps.bundled_sums(*rows, bundle, scores, n_bundles)
    for power, each in enumerate(sums.T):
        found = sparse.csr_array((each, *where), shape=(4, n_bundles)).toarray()
        np.testing.assert_allclose(found, (dense * scores**power) @ np.eye(n_bundles)[bundle], atol=1e-12)


def test_bundles_give_the_stability_that_single_groups_do(monkeypatch):
    corpus = tctl.simulate.restaurant(8000, noise=0.5)
    bundled = tctl.advise(corpus)
    monkeypatch.setattr(resamples, "_MOST_BUNDLES", len(corpus))
    single = tctl.advise(corpus)
    assert [change.gain for change in bundled] == [change.gain for change in single]
    stability = np.array([[change.stability for change in advice] for advice in (bundled, single)])
    assert np.ptp(stability[1]) > 0.3
    # Two sets of 100 resamples differ by up to 0.07 in standard deviation.
    assert np.abs(stability[0] - stability[1]).mean() < 0.08
