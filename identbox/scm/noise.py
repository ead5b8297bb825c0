"""Uniform random numbers that are addressed by a key and an index, not drawn from a running state.

Datasets are reproducible across releases only while this file gives the same bits. It therefore
uses NumPy's raw Philox stream, which NumPy keeps stable, and none of its distributions.
"""

import hashlib
import json
import struct
import threading
from collections.abc import Sequence
from functools import lru_cache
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
_KEY_WORDS = struct.Struct("<2Q")
# These are arrays, because NumPy converts a scalar at every use.
_DROPPED_BITS, _BITS_OF_ONE = np.array(12, np.uint64), np.array(1.0).view(np.uint64)
_ALMOST_ONE = np.array(1 - 2.0**-53)
_HALF, _LOW_HALF = np.uint64(32), np.uint64(2**32 - 1)
# The costs of `philox` for each number and each call, and of a jump in NumPy's stream. The unit is the time
# that NumPy takes for one number.
_COST_OF_A_NUMBER, _COST_OF_A_CALL, _COST_OF_A_JUMP = 50, 50_000, 500


class _Stream(threading.local):
    """A thread's generator. It is reused, because creating one costs ten times as much as moving it."""

    def __init__(self) -> None:
        self._generator = np.random.Philox(0)
        self._position: dict[str, Any] = {"counter": [0, 0, 0, 0]}
        self._state: Any = {**self._generator.state, "state": self._position, "buffer": [0, 0, 0, 0]}

    def read(self, key: Sequence[int], start: int, count: int) -> _Words:
        """Return `count` raw words of a key's stream, from position `start`."""
        position, generator = self._position, self._generator
        position["key"] = key
        position["counter"][0], skip = divmod(start, _WORDS_PER_COUNTER_STEP)
        generator.state = self._state
        return generator.random_raw(skip + count)[skip:]


_STREAM = _Stream()
_as_json = lru_cache(16_384, typed=True)(json.dumps)


def uniforms(key: Key, start: int, count: int) -> NDArray[np.float64]:
    """Return `count` numbers of the key's stream from position `start`, each strictly between 0 and 1."""
    return as_uniform(_STREAM.read(_KEY_WORDS.unpack(_digest(key)), start, count))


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
    """Return `count` raw words for each key and start."""
    runs, read = np.empty((len(starts), count), np.uint64), _STREAM.read
    for at, (key, start) in enumerate(zip(keys, starts, strict=True)):
        runs[at] = read(key, start, count)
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
    # The top 52 bits become the fraction of a number from 1 to 2, which is quicker than a conversion.
    # Subtracting is exact, and gives (bits + 0.5) / 2**52.
    return ((words >> _DROPPED_BITS) | _BITS_OF_ONE).view(np.float64) - _ALMOST_ONE


def _digest(key: Key) -> bytes:
    return hashlib.blake2b(f"[{', '.join(map(_as_json, key))}]".encode("ascii"), digest_size=16).digest()
