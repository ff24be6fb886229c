"""The choice among learners, and the estimate, on scores that are made up."""

import numpy as np
import pytest

from omtoolkit.studies.candidates import Candidate
from omtoolkit.studies.choosing import choose, choose_without, interval


def costing(*ram_bytes):
    return [Candidate(str(size), None, ram_bytes=size) for size in ram_bytes]


def chosen(candidates, *hits, size=100):
    return choose(candidates, np.array(hits, float), np.full(len(hits[0]), size))


def test_a_cheaper_learner_wins_only_within_the_noise():
    dear_and_cheap = costing(80_000, 10_000)
    assert chosen(dear_and_cheap, [95, 90, 97, 92], [97, 87, 95, 91]) == 1
    assert chosen(dear_and_cheap, [950, 900, 970, 920], [935, 885, 955, 905], size=1000) == 0


def test_one_users_large_loss_is_not_taken_for_noise():
    assert chosen(costing(80_000, 10_000), [90, 90, 90], [90, 90, 60]) == 0


def test_a_few_bytes_buy_no_accuracy():
    assert chosen(costing(10_000, 9_900), [95, 90, 97, 92], [97, 87, 95, 91]) == 0
    assert chosen(costing(10_000, 9_900), [95, 90], [90, 95]) == 1


def test_small_losses_do_not_add_up():
    hits = ([90] * 3, [89, 88, 89], [87, 87, 88])
    assert chosen(costing(160_000, 40_000, 10_000), *hits) == 1


@pytest.mark.parametrize("users", [1, 2, 6])
def test_luck_does_not_raise_the_estimate(users):
    """Thirty learners are all right 70% of the time, so the luckiest looks much better."""
    random, sizes, honest, flattered = np.random.default_rng(0), np.full((users, 2), 20), [], []
    for _ in range(200):
        hits = random.binomial(20, 0.7, (30, users, 2))
        picks = choose_without(costing(*[1000] * 30), hits, sizes)
        honest += [hits[picks[u][half], u, half] / 20 for u in range(users) for half in (0, 1)]
        flattered.append(hits.mean(axis=(1, 2)).max() / 20)
    assert np.mean(honest) == pytest.approx(0.7, abs=0.015)
    assert np.mean(flattered) > 0.75


@pytest.mark.parametrize("users", [2, 3, 12])
def test_the_interval_holds_the_true_mean_19_times_in_20(users):
    random = np.random.default_rng(0)
    found = [interval(random.normal(0.6, 0.08, users), 10**6) for _ in range(2000)]
    assert np.mean([low < 0.6 < high for low, high in found]) == pytest.approx(0.95, abs=0.015)


def test_the_interval_never_shrinks_to_a_point():
    assert interval(np.ones(4), 40) == pytest.approx((0.912, 1), abs=1e-3)  # Wilson's, 40 of 40.
    assert interval(np.array([0.9]), 1000) == (0, 1)
