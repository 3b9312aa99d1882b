"""Streams an archive in constant memory."""

import hashlib
import io
import zipfile
from collections.abc import Generator, Iterator, Sequence
from functools import lru_cache
from importlib.metadata import version
from typing import IO, Any

import numpy as np
import orjson
from numpy.typing import NDArray

from experiments.archives import file_format
from experiments.core.errors import ConflictError
from experiments.models import Experiment, StoredEnvironment, Study, TrialSet
from experiments.results.storage import trial_reader
from experiments.studies.services import list_study_experiments

_BYTES_PER_CHUNK = 2**18
# The trial sets of a study mostly have one dtype.
_build_cached_dtype = lru_cache(maxsize=16)(file_format.build_record_dtype)


def archive_study(study: Study) -> Iterator[bytes]:
    metadata = {key: getattr(study, key) for key in file_format.ArchivedStudy.model_fields}
    return _start_archive(list_study_experiments(study, "summary"), metadata)


def archive_experiment(experiment: Experiment) -> Iterator[bytes]:
    return _start_archive([experiment], None)


def _start_archive(
    experiments: Sequence[Experiment], study: dict[str, Any] | None
) -> Iterator[bytes]:
    """Raise before the first byte if no lab would import the archive."""
    if not experiments:
        raise ConflictError("All of this study's experiments are deleted.")
    counts: dict[TrialSet, int] = {}
    for experiment in experiments:
        counts[experiment.trial_set] = max(
            experiment.completed, counts.get(experiment.trial_set, 0)
        )
    unpacked_bytes = sum(
        count * _get_record_dtype(trial_set).itemsize for trial_set, count in counts.items()
    )
    if violation := file_format.describe_size_violation(
        sum(experiment.completed for experiment in experiments), unpacked_bytes
    ):
        raise ConflictError(f"This is too large: {violation}. Archive fewer experiments at a time.")
    return _stream_archive(experiments, counts, study)


class _UnseekableBuffer(io.RawIOBase):
    """Not seekable, so the ZIP writer never rewrites a header."""

    def __init__(self) -> None:
        self.pending_bytes = bytearray()

    def write(self, data: Any) -> int:
        self.pending_bytes += data
        return len(data)

    def drain_bytes(self) -> bytes:
        content, self.pending_bytes = bytes(self.pending_bytes), bytearray()
        return content


def _stream_archive(
    experiments: Sequence[Experiment], counts: dict[TrialSet, int], study: dict[str, Any] | None
) -> Iterator[bytes]:
    """A ZIP file's directory comes last, so a truncated archive cannot be opened."""
    buffer, trial_sets = _UnseekableBuffer(), []
    trials = _read_records(counts)
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        digests = {trial_set.environment_id for trial_set in counts}
        for stored in StoredEnvironment.objects.filter(pk__in=digests).order_by("pk"):
            _write_entry(
                archive, file_format.get_environment_path(stored.digest), stored.text.encode()
            )
        for index, (trial_set, count) in enumerate(counts.items()):
            with archive.open(file_format.get_trials_path(index), "w", force_zip64=True) as file:
                sha256 = yield from _write_trials(file, trial_set, count, trials, buffer)
            trial_sets.append(_serialize_trial_set(trial_set) | {"trials": count, "sha256": sha256})
        set_indices = {trial_set: index for index, trial_set in enumerate(counts)}
        manifest = {
            "format": file_format.FORMAT,
            "version": file_format.VERSION,
            "written_by": f"argand-lab {version('argand-lab')}",
            "study": study,
            "experiments": [
                _serialize_experiment(experiment, set_indices[experiment.trial_set])
                for experiment in experiments
            ],
            "trial_sets": trial_sets,
        }
        _write_entry(archive, file_format.MANIFEST_PATH, orjson.dumps(manifest))
    yield buffer.drain_bytes()


def _write_entry(archive: zipfile.ZipFile, name: str, content: bytes) -> None:
    """`writestr` would stamp the time, and two archives of one study would differ."""
    with archive.open(name, "w") as file:
        file.write(content)


def _write_trials(
    file: IO[bytes],
    trial_set: TrialSet,
    count: int,
    trials: Iterator[NDArray],
    buffer: _UnseekableBuffer,
) -> Generator[bytes, None, str]:
    file.write(_build_npy_header(_get_record_dtype(trial_set), count))
    sha256 = hashlib.sha256()
    while count:
        records = next(trials)
        content = records.view(np.uint8).data
        sha256.update(content)
        file.write(content)
        count -= len(records)
        if len(buffer.pending_bytes) >= _BYTES_PER_CHUNK:
            yield buffer.drain_bytes()
    return sha256.hexdigest()


@lru_cache(maxsize=16)
def _build_npy_header(dtype: np.dtype, count: int) -> bytes:
    header = io.BytesIO()
    fields = {"descr": dtype.descr, "fortran_order": False, "shape": (count,)}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def _read_records(counts: dict[TrialSet, int]) -> Iterator[NDArray]:
    """Yield the first `counts[trial_set]` trials of each set, in arrays that span one set each."""
    for group in trial_reader.group_into_chunks(
        counts, lambda trial_set: (trial_set, counts[trial_set])
    ):
        set_ids, indices = trial_reader.expand_trial_counts(
            [(trial_set.pk, counts[trial_set]) for trial_set in group]
        )
        for series in trial_reader.read_trial_arrays(group[0], set_ids, indices):
            records = np.empty(len(series["steps"]), _get_record_dtype(group[0]))
            for name, values in series.items():
                if values.size:
                    records[name] = values
            chunk_set_ids, set_ids = set_ids[: len(records)], set_ids[len(records) :]
            yield from np.split(records, np.flatnonzero(np.diff(chunk_set_ids)) + 1)


def _get_record_dtype(trial_set: TrialSet) -> np.dtype:
    evaluations = trial_reader.count_evaluations(trial_set)
    return _build_cached_dtype(
        trial_set.episodes, len(trial_set.own_columns), evaluations, trial_set.is_discounted
    )


def _serialize_trial_set(trial_set: TrialSet) -> dict[str, Any]:
    copied_fields = (
        "agent",
        "episodes",
        "max_steps",
        "seed",
        "evaluation",
        "discount",
        "revision",
        "source",
        "own_columns",
    )
    return {"environment": trial_set.environment_id} | {
        key: getattr(trial_set, key) for key in copied_fields
    }


def _serialize_experiment(experiment: Experiment, set_index: int) -> dict[str, Any]:
    environment = experiment.spec["environment"]
    derived = {
        "trial_set": set_index,
        "environment_name": environment.get("name"),
        "environment_version": environment.get("version"),
    }
    fields = file_format.ArchivedExperiment.model_fields
    return {key: derived[key] if key in derived else getattr(experiment, key) for key in fields}
