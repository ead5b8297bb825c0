"""Uniform random numbers that are addressed by a key and an index, not drawn from a running state.

Datasets are reproducible across releases only while this file gives the same bits. It therefore
uses NumPy's raw Philox stream, which NumPy keeps stable, and none of its distributions.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Key = Sequence[str | int | None]
_Words = NDArray[np.uint64]

_WORDS_PER_COUNTER_STEP = 4
# Philox 4x64-10 (Salmon et al. 2011).
_MULTIPLIERS = np.array([[0xD2E7470EE14C6C93], [0xCA5A826395121157]], np.uint64)
_KEY_STEPS = np.array([[0x9E3779B97F4A7C15], [0xBB67AE8584CAA73B]], np.uint64)
_ROUNDS = 10
_ANY_SEED = np.random.SeedSequence(0)
_HALF, _LOW_HALF = np.uint64(32), np.uint64(2**32 - 1)
# The costs of `philox` for each number and each call, and of a jump in NumPy's stream. The unit is the time
# that NumPy takes for one number.
_COST_OF_A_NUMBER, _COST_OF_A_CALL, _COST_OF_A_JUMP = 50, 50_000, 500


def uniforms(key: Key, start: int, count: int) -> NDArray[np.float64]:
    """Return `count` numbers of the key's stream from position `start`, each strictly between 0 and 1."""
    step, skip = divmod(start, _WORDS_PER_COUNTER_STEP)
    words = np.random.Philox(key=int.from_bytes(_digest(key), "little"), counter=step).random_raw(
        skip + count
    )
    return as_uniform(words[skip:])


def uniform_runs(key: Key, starts: Sequence[int], count: int) -> NDArray[np.float64]:
    """Return an array [starts, count] that holds `uniforms(key, start, count)` for each start."""
    return as_uniform(_runs(_key_words([key]).tolist() * len(starts), starts, count))


def uniforms_at(
    keys: Sequence[Key], chosen: NDArray[np.intp], index: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return, for each n, the number at position `index[n]` in the stream of `keys[chosen[n]]`.

    Three methods give the same bits, and the cheapest one is used.
    """
    words, first = _key_words(keys), int(index.min())
    span = int(index.max()) - first + 1
    by_jumps, by_philox = _COST_OF_A_JUMP * len(index), _COST_OF_A_CALL + _COST_OF_A_NUMBER * len(index)
    if len(keys) * (_COST_OF_A_JUMP + span) <= min(by_jumps, by_philox):
        return as_uniform(_runs(words.tolist(), [first] * len(keys), span)[chosen, index - first])
    if by_jumps <= by_philox:
        return as_uniform(_runs(words[chosen].tolist(), index.tolist(), 1)[:, 0])
    steps, lanes = np.divmod(index, _WORDS_PER_COUNTER_STEP)
    return as_uniform(philox(words[chosen].T, steps)[lanes, np.arange(len(index))])


def _runs(keys: Sequence[list[int]], starts: Sequence[int], count: int) -> _Words:
    """Return `count` raw words for each key and start.

    One generator is reused for all, because creating one costs ten times as much as setting its state.
    """
    generator, runs = np.random.Philox(_ANY_SEED), np.empty((len(starts), count), np.uint64)
    position: dict[str, Any] = {"counter": [0, 0, 0, 0]}
    state: Any = {**generator.state, "state": position, "buffer": [0, 0, 0, 0]}
    for at, (key, start) in enumerate(zip(keys, starts, strict=True)):
        position["key"] = key
        position["counter"][0], skip = divmod(start, _WORDS_PER_COUNTER_STEP)
        generator.state = state
        runs[at] = generator.random_raw(skip + count)[skip:]
    return runs


def _key_words(keys: Sequence[Key]) -> _Words:
    return np.frombuffer(b"".join(map(_digest, keys)), "<u8").reshape(-1, 2)


def philox(keys: _Words, steps: NDArray[np.int64]) -> _Words:
    """Return the words [4, n] that NumPy's Philox gives for n keys [2, n] at n counter steps.

    NumPy itself handles only one key at a time.
    """
    even, odd = np.zeros((2, 2, len(steps)), np.uint64)
    even[0] = steps + 1
    high, low = _MULTIPLIERS >> _HALF, _MULTIPLIERS & _LOW_HALF
    keys = np.ascontiguousarray(keys)
    for _ in range(_ROUNDS):
        upper, lower = even >> _HALF, even & _LOW_HALF
        middle = upper * low + (lower * low >> _HALF)
        carried = upper * high + (middle >> _HALF) + ((middle & _LOW_HALF) + lower * high >> _HALF)
        even, odd = carried[::-1] ^ odd ^ keys, (even * _MULTIPLIERS)[::-1]
        keys = keys + _KEY_STEPS
    return np.array([even[0], odd[0], even[1], odd[1]])


def as_uniform(words: _Words) -> NDArray[np.float64]:
    """Convert raw 64-bit words to floats strictly between 0 and 1."""
    return ((words >> np.uint64(12)) + 0.5) * 2.0**-52


def _digest(key: Key) -> bytes:
    return hashlib.blake2b(json.dumps(list(key)).encode("ascii"), digest_size=16).digest()
