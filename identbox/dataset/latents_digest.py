"""The digest that identifies a dataset whose latents came from a table, a function or a dynamics."""

import hashlib
from collections import defaultdict
from typing import Any

import numpy as np

from identbox.scm.model import Model
from identbox.scm.sampling import Arrays, sample_splits


class LatentsDigest:
    """A running SHA-256 of a dataset's ground truth. `str()` gives it in hexadecimal.

    The digest does not depend on how many rows are added at a time.
    """

    def __init__(self) -> None:
        self._running: dict[tuple[str, str], Any] = defaultdict(hashlib.sha256)

    def add(self, split: str, arrays: Arrays) -> None:
        """Add the next rows of a split."""
        for name, array in arrays.items():
            self._running[split, name].update(np.ascontiguousarray(array).data)

    def __str__(self) -> str:
        parts = sorted((key, running.hexdigest()) for key, running in self._running.items())
        return hashlib.sha256(ascii(parts).encode()).hexdigest()


def latents_digest(model: Model) -> str:
    """Sample every split of the model, and return the digest of its ground truth."""
    digest = LatentsDigest()
    sample_splits(model, lambda split, _, arrays: digest.add(split.name, arrays))
    return str(digest)
