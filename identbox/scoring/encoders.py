"""Runs a user's encoder, a function or a PyTorch module, over a dataset's observations."""

import contextlib
import copy
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from inspect import Parameter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from identbox.common import formatting
from identbox.common.errors import InputError
from identbox.common.formatting import shorten
from identbox.dataset.base import Dataset
from identbox.dataset.metadata import observed_names
from identbox.dataset.samples import Sample
from identbox.execution.resources import allotted_memory
from identbox.scoring.metrics.arrays import MAX_COLUMNS, Floats, Rows, as_matrix, as_numbers
from identbox.scoring.plugins import keyword_parameters

_ROWS_PER_BATCH = 128
_BYTES_PER_BATCH = 50_000_000
_RAW_SIDE = 16


def encode(
    encoder: Callable[..., Any], data: Dataset | Sample, views: Sequence[int], rows: Rows | None = None
) -> Floats:
    """Return an encoder's codes as [rows * views, codes], for all rows or the given ones."""
    data = _require_observations(data)
    with as_function(encoder, converts_images=data.transform is None) as (function, parameters):
        if not takes_sequences(encoder):
            return _encode_batches(partial(_encode_views, function, "view" in parameters, views), data, rows)
        has_actions = "actions" in data.metadata.ground_truth and "actions" in data.array_names
        actions = data.array("actions") if has_actions and "actions" in parameters else None
        return _encode_batches(partial(_encode_sequences, function, actions, views), data, rows)


def takes_sequences(encoder: Any) -> bool:
    """Return whether an encoder takes whole rows, as [rows, steps, ...], and not single observations."""
    return bool(getattr(encoder, "takes_sequences", False))


def for_each_step(codes: Floats, steps: int) -> Floats:
    """Return the codes of sequences as [rows, steps, codes]. Those of a whole row hold at each step."""
    return np.repeat(codes[:, None], steps, axis=1) if codes.ndim == 2 else codes


@contextlib.contextmanager
def as_function(
    encoder: Any, converts_images: bool = True
) -> Iterator[tuple[Callable[..., Any], Mapping[str, Parameter]]]:
    """Yield an encoder as a function of a NumPy batch, and its further parameters, such as `view`.

    A PyTorch module runs in evaluation mode without gradients, on its own device and in its own precision.
    With `converts_images`, it gets images as [..., channels, height, width], from 0 to 1.
    """
    torch = sys.modules.get("torch")  # a PyTorch module implies that torch is imported
    if torch is None or not isinstance(encoder, torch.nn.Module):
        yield encoder, keyword_parameters(encoder, after=1)
        return
    tensors = [*encoder.parameters(), *encoder.buffers()]
    first_float = next((tensor for tensor in tensors if tensor.is_floating_point()), None)
    device = tensors[0].device if first_float is None and tensors else getattr(first_float, "device", "cpu")
    dtype = torch.get_default_dtype() if first_float is None else first_float.dtype
    modes = {module: module.training for module in encoder.modules()}
    image_axes = 5 if takes_sequences(encoder) else 4

    def convert(given: Any) -> Any:
        if not isinstance(given, np.ndarray) or given.dtype.kind == "U":
            return given
        tensor = torch.as_tensor(given)
        # The precision changes before the device does, since Apple's MPS has no float64.
        tensor = (tensor.to(dtype) if tensor.is_floating_point() else tensor).to(device)
        if converts_images and tensor.dtype == torch.uint8 and tensor.ndim == image_axes:
            return (tensor.movedim(-1, -3).contiguous().float() / 255).to(dtype)
        return tensor

    def call(batch: Any, **others: Any) -> Any:
        batch = convert(batch)
        try:
            return encoder(batch, **{name: convert(value) for name, value in others.items()})
        except Exception as error:
            error.add_note(
                f"identbox gave the module {_describe(batch)}. For another input, give a function."
            )
            raise

    try:
        encoder.eval()
        with torch.no_grad():
            yield call, keyword_parameters(encoder.forward, after=1)
    finally:
        for module, mode in modes.items():
            module.training = mode


def raw_codes(data: Dataset | Sample, views: Sequence[int], rows: Rows | None = None) -> Floats:
    """Return the flattened observations as codes. Images are reduced to at most 16 pixels a side."""
    plain = copy.copy(_require_observations(data))
    plain.transform = None
    return _encode_batches(partial(_encode_views, _flatten, False, views), plain, rows)


def _flatten(given: NDArray) -> Floats:
    batch = as_numbers(given, "raw: the observations")
    if batch.ndim == 4:  # images
        for axis in (1, 2):
            side = batch.shape[axis]
            batch = np.add.reduceat(batch, range(0, side, math.ceil(side / _RAW_SIDE)), axis)
    if batch[0].size > MAX_COLUMNS:
        raise InputError(f"raw: an observation has {batch[0].size:,} numbers, and {MAX_COLUMNS:,} are taken.")
    return batch.reshape(len(batch), -1)


def _require_observations(data: Dataset | Sample) -> Dataset:
    if isinstance(data, Sample) or not observed_names(data.array_names, data.metadata):
        raise InputError(
            "this data holds only latents, so there is nothing to encode.\n"
            "  Use identbox.stream, or a file that was generated without --latents-only."
        )
    return data


def _encode_batches(
    encode_batch: Callable[[list[NDArray], Sequence[int]], Floats], data: Dataset, chosen: Rows | None
) -> Floats:
    """Return the codes as [rows * views, codes]. `encode_batch` takes some rows and their numbers."""
    codes, done, numbers = None, 0, range(len(data)) if chosen is None else chosen.tolist()
    for rows in _batches(data, numbers):
        batch_codes = encode_batch(rows, numbers[done : done + len(rows)])
        if codes is None:
            codes = _allocate_codes((len(numbers), *batch_codes.shape[1:]), batch_codes.dtype)
        if batch_codes.shape[2] != codes.shape[2]:
            raise _shape_error([len(rows), batch_codes.shape[2]], len(rows), codes.shape[2])
        codes[done : done + len(rows)] = batch_codes
        done += len(rows)
    assert codes is not None
    return as_matrix(codes.reshape(-1, codes.shape[2]), "the encoder's codes")


def _encode_views(
    encoder: Callable[..., Any], by_view: bool, views: Sequence[int], rows: list[NDArray], _: Sequence[int]
) -> Floats:
    parts: list[Floats] = []
    for view in views:
        result = encoder(_stack([row[view] for row in rows]), **({"view": view} if by_view else {}))
        # A copy, since the encoder may write its next batch into the same memory.
        parts.append(_check_codes(result, len(rows), parts[0].shape[1] if parts else None).copy())
    return np.stack(parts, axis=1)


def _encode_sequences(
    encoder: Callable[..., Any],
    actions: NDArray | None,
    views: Sequence[int],
    rows: list[NDArray],
    numbers: Sequence[int],
) -> Floats:
    result = encoder(_stack(rows), **({} if actions is None else {"actions": actions[list(numbers)]}))
    given, steps = _as_array(result), len(rows[0])
    codes = for_each_step(given, steps)
    if codes.shape[:-1] != (len(rows), steps):
        raise InputError(
            f"the encoder returned the shape {list(given.shape)} for {len(rows)} sequences, and must return "
            f"[{len(rows)}, {steps}, codes] or [{len(rows)}, codes]."
        )
    return codes[:, list(views)]


def _stack(observations: list[NDArray]) -> Any:
    batch = np.stack(observations)
    return batch.tolist() if batch.dtype.kind == "U" else batch


def _allocate_codes(shape: tuple[int, ...], dtype: np.dtype) -> Floats:
    if shape[2] > MAX_COLUMNS:
        raise InputError(f"the encoder returned {shape[2]:,} codes, and at most {MAX_COLUMNS:,} are taken.")
    if (needed := math.prod(shape) * dtype.itemsize) > (free := allotted_memory()):
        raise InputError(
            f"the codes of {shape[0]:,} rows need {formatting.format_size(needed)} of memory, and "
            f"{formatting.format_size(free)} is free.\n  Score fewer rows."
        )
    return np.empty(shape, dtype)


def _batches(data: Dataset, numbers: Sequence[int]) -> Iterator[list[NDArray]]:
    """Yield lists of rows, each with its observations as [views, ...]."""
    name, rows = observed_names(data.array_names, data.metadata)[0], []
    for row in map(data.__getitem__, numbers):
        observations = row.get(name) if isinstance(row, Mapping) else row
        views = np.asarray(None if isinstance(observations, tuple) else observations)
        if views.shape[:1] != (len(data.views),):
            raise InputError(
                f"the dataset's transform must return the observations as [{len(data.views)} views, ...], "
                f"alone or under '{name}'.\n  Or load the data without one, and transform in the encoder."
            )
        rows.append(views)
        if len(rows) == _ROWS_PER_BATCH or len(rows) * views.nbytes >= _BYTES_PER_BATCH:
            yield rows
            rows = []
    if rows:
        yield rows


def _as_array(result: Any) -> Floats:
    if isinstance(result, tuple | Mapping):
        raise InputError(
            f"the encoder returned a {type(result).__name__}, and must return one array.\n"
            "  Give a function that picks the codes from it."
        )
    return as_numbers(result, "the encoder's result")


def _check_codes(result: Any, rows: int, columns: int | None) -> Floats:
    codes = _as_array(result)
    if codes.ndim not in (1, 2) or len(codes) != rows or columns not in (None, codes[0].size):
        raise _shape_error(list(codes.shape), rows, columns)
    return codes.reshape(rows, -1)


def _shape_error(shape: list[int], rows: int, columns: int | None) -> InputError:
    return InputError(
        f"the encoder returned the shape {shape} for {rows} observations, "
        f"and must return [{rows}, {columns or 'codes'}]."
    )


def _describe(batch: Any) -> str:
    return f"{batch.dtype} {list(batch.shape)}" if hasattr(batch, "shape") else shorten(repr(batch))
