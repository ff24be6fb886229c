"""The arena and the heap are searched quickly. Here plain, slow searches check the results."""

import random

import pytest

from omtoolkit.targets.c.arena import Block, lay_out
from omtoolkit.targets.onert_micro.allocator import Trace


def test_thousands_of_nested_blocks_lie_without_a_gap():
    """As the activations of a deep model do in training."""
    blocks = [Block(4 + 4 * (n % 7), n, 6_000 - n) for n in range(3_000)]
    end = 0
    for offset, block in sorted(zip(lay_out(blocks), blocks, strict=True)):
        assert offset == end
        end += block.size_bytes


class PlainHeap:
    """newlib-nano's rules, with a mark for each free word."""

    def __init__(self):
        self.words, self.chunks = "", {}

    def mark(self, start, count, sign):
        self.words = self.words[:start] + sign * count + self.words[start + count :]

    def allocate(self, name, size_bytes):
        count = max(-(-size_bytes // 4) + 2, 3)
        start = self.words.find("." * count)
        if start < 0:
            start = len(self.words)
        else:
            hole = len(self.words) - start - len(self.words[start:].lstrip("."))
            count = hole if hole - count < 3 else count
            start += hole - count
        self.chunks[name] = start, count
        self.mark(start, count, "#")

    def free(self, name):
        self.mark(*self.chunks.pop(name), ".")


@pytest.mark.parametrize("seed", range(8))
def test_the_heap_is_first_fit(seed):
    rng, trace, plain = random.Random(seed), Trace(), PlainHeap()
    for name in range(1_500):
        if plain.chunks and rng.random() < 0.43:
            freed = rng.choice([*plain.chunks])
            trace.free(freed), plain.free(freed)
        else:
            size_bytes = rng.choice([0, 1, 12, 28, rng.randrange(900)])
            trace.allocate(name, size_bytes), plain.allocate(name, size_bytes)
    assert trace.worst_heap_bytes() == 4 * len(plain.words)
