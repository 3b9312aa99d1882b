"""Episodes are stored by trial, and a median needs them by episode."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from numpy.typing import NDArray

MAX_IN_MEMORY_BYTES = 16 * 2**20
VALUES_PER_BLOCK = 2**18


def transpose_chunks(chunks: Iterable[NDArray]) -> Iterator[NDArray]:
    """Convert `chunks` [some trials, all points] to blocks [some points, all trials].

    Data beyond MAX_IN_MEMORY_BYTES spills to a temporary file, so the time stays linear.
    """
    with tempfile.TemporaryFile() as file:
        buffered: list[NDArray] = []
        spilled: list[tuple[int, np.dtype, int]] = []
        trial_count = point_count = buffered_bytes = 0
        for chunk in chunks:
            trial_count, point_count = trial_count + len(chunk), chunk.shape[1]
            buffered.append(np.ascontiguousarray(chunk))
            buffered_bytes += chunk.nbytes
            if buffered_bytes > MAX_IN_MEMORY_BYTES:
                spilled.append(_spill_to_file(buffered, file))
                buffered, buffered_bytes = [], 0

        # NumPy sorts these two types with vector instructions.
        types = [matrix.dtype for matrix in buffered] + [dtype for _, dtype, _ in spilled]
        dtype = np.dtype(np.uint32 if all(item.kind == "u" for item in types) else float)
        per_block = max(1, VALUES_PER_BLOCK // max(1, trial_count))
        for start in range(0, point_count, per_block):
            count = min(per_block, point_count - start)
            parts = []
            for offset, stored_dtype, width in spilled:
                file.seek(offset + start * width * stored_dtype.itemsize)
                content = file.read(count * width * stored_dtype.itemsize)
                parts.append(np.frombuffer(content, stored_dtype).reshape(count, width))
            parts += [matrix[:, start : start + count].T for matrix in buffered]
            yield np.concatenate(parts, axis=1, out=np.empty((count, trial_count), dtype))


def _spill_to_file(chunks: list[NDArray], file: IO[bytes]) -> tuple[int, np.dtype, int]:
    """Append `chunks` as a matrix [point, trial], and return its offset, dtype and trial count."""
    offset, trial_count = file.tell(), sum(map(len, chunks))
    dtype = np.result_type(*{chunk.dtype for chunk in chunks})
    step = max(1, VALUES_PER_BLOCK // trial_count)
    for start in range(0, chunks[0].shape[1], step):
        part = np.concatenate([chunk[:, start : start + step] for chunk in chunks])
        file.write(np.ascontiguousarray(part.T).data)
    return offset, dtype, trial_count
