"""Random structures and batch shapes agree with a Python loop, in values and gradients.

Set IRONWOOD_SEEDS to try more of them, here and in four_devices.py.
"""

import os

import pytest

BATCHES = [(), (1,), (2,), (5,), (0,), (2, 2), (3, 2), (2, 0), (1, 3), (2, 3, 2), (0, 1, 2)]
SEEDS = range(int(os.environ.get("IRONWOOD_SEEDS", 11)))


@pytest.mark.parametrize("seed", SEEDS)
def test_whole(check_against_loop, seed):
    check_against_loop(seed, BATCHES[seed % len(BATCHES)])


@pytest.mark.parametrize("seed", SEEDS)
def test_in_chunks(check_against_loop, seed):
    check_against_loop(1000 + seed, BATCHES[seed % len(BATCHES)], chunk_size=1 + seed % 3)


@pytest.mark.parametrize("chunk_size", [None, 4])
def test_eagerly(check_against_loop, chunk_size):
    check_against_loop(3, (3, 2), lambda f: f, chunk_size=chunk_size)
