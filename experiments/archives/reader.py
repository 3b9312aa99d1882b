"""Reads an archive that may be corrupt, without trusting any size that it declares."""

import hashlib
import io
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from agents.environments import Environment, resolve
from agents.environments.base import estimate_model_bytes
from agents.errors import FieldError, SpecError
from agents.task import TERMINATED_WITHOUT_GOAL, TRUNCATED, TrialResult
from agents.validation import parse_model
from experiments.archives import file_format
from experiments.archives.file_format import MANIFEST_PATH, ArchivedTrialSet, Manifest
from experiments.core import json_input
from experiments.results.storage.trial_reader import build_result
from experiments.studies import planning
from experiments.studies.spec import StudySpec, check_numbers
from experiments.upgrades import released_defaults

_BYTES_PER_READ = 4 * 2**20
_MAX_ABSOLUTE_RETURN = 1e100
# What a flipped bit makes the ZIP and NumPy readers raise.
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, OverflowError, TypeError, SyntaxError, tokenize.TokenError),
)


class ArchiveReader:
    def __init__(self, file: IO[bytes]) -> None:
        with _wrap_corruption_errors(""):
            self._zip = zipfile.ZipFile(_BoundedReader(file))
        self.manifest = self._read_manifest()

    def read_environments(self) -> dict[str, Environment]:
        """Return the environments by their digest in the manifest."""
        environments, remaining_bytes, compiled_bytes = {}, file_format.MAX_JSON_BYTES, 0
        for digest in dict.fromkeys(
            trial_set.environment for trial_set in self.manifest.trial_sets
        ):
            name = file_format.get_environment_path(digest)
            definition, size = self._read_json(name, remaining_bytes)
            with _wrap_corruption_errors(name):
                if self.manifest.version == 1 and isinstance(definition, dict):
                    kind = definition.get("kind")
                    definition = released_defaults.upgrade_environment(definition, kind)
                environments[digest] = resolve(definition)
            if environments[digest].digest != digest:
                raise SpecError(FieldError(name, "is not the definition that its name stands for"))
            remaining_bytes -= size
            compiled_bytes += estimate_model_bytes(environments[digest].model)
            if compiled_bytes > planning.MAX_BYTES or len(environments) > planning.MAX_ENVIRONMENTS:
                raise SpecError(FieldError(name, "the environments are more than a study may have"))
        return environments

    def read_trials(self, set_index: int) -> Iterator[list[TrialResult]]:
        """Yield bounded batches of trial set `set_index`. The checksum is verified after the
        last."""
        archived, name = self.manifest.trial_sets[set_index], file_format.get_trials_path(set_index)
        dtype, sha256 = archived.record_dtype, hashlib.sha256()
        batch_size = min(2000, max(1, _BYTES_PER_READ // dtype.itemsize))
        with _wrap_corruption_errors(name), self._open_entry(name) as file:
            np.lib.format.read_magic(file)
            if np.lib.format.read_array_header_1_0(file) != ((archived.trials,), False, dtype):
                raise SpecError(FieldError("", "does not have the shape that the manifest gives"))
            for first in range(0, archived.trials, batch_size):
                count = min(batch_size, archived.trials - first)
                content = _read_exactly(file, count * dtype.itemsize)
                sha256.update(content)
                records = np.frombuffer(content, dtype, count)
                _check_episodes(records, archived)
                yield [_convert_record(first + offset, row) for offset, row in enumerate(records)]
            if file.read(1) or sha256.hexdigest() != archived.sha256:
                raise SpecError(FieldError("", "does not hold the trials that the manifest gives"))

    def _read_manifest(self) -> Manifest:
        data, _ = self._read_json(MANIFEST_PATH, file_format.MAX_JSON_BYTES)
        if not isinstance(data, dict) or data.get("format") != file_format.FORMAT:
            raise SpecError(FieldError(MANIFEST_PATH, "this is not an archive of Argand's"))
        if data.get("version") not in file_format.READABLE_VERSIONS:
            message = "this lab cannot read this version of the format; upgrade it"
            allowed = ", ".join(map(str, file_format.READABLE_VERSIONS))
            raise SpecError(
                FieldError(f"{MANIFEST_PATH}.version", message, data.get("version"), allowed)
            )
        check_numbers(data, (MANIFEST_PATH,))
        manifest = parse_model(Manifest, data, field_prefix=MANIFEST_PATH)
        if manifest.study:
            parse_model(StudySpec, manifest.study.spec, field_prefix=f"{MANIFEST_PATH}.study.spec")
        return _upgrade_manifest(manifest) if manifest.version == 1 else manifest

    def _read_json(self, name: str, max_bytes: int) -> tuple[Any, int]:
        with _wrap_corruption_errors(name), self._open_entry(name) as file:
            size = self._zip.getinfo(name).file_size
            if size > max_bytes:
                allowed = f"at most {file_format.MAX_JSON_BYTES // 2**20} MiB"
                raise SpecError(FieldError("", "unpacks to too much JSON", None, allowed))
            return json_input.load_json(_read_exactly(file, size)), size

    def _open_entry(self, name: str) -> IO[bytes]:
        try:
            info = self._zip.getinfo(name)
        except KeyError:
            raise SpecError(FieldError("", "is missing from the archive")) from None
        # Python unpacks the other methods without a bound on memory.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise SpecError(FieldError("", "is packed by a method other than deflate"))
        return self._zip.open(info)


def _upgrade_manifest(manifest: Manifest) -> Manifest:
    """Return a `manifest` of version 1 with the defaults of the release that wrote it."""
    trial_sets = [
        trials.model_copy(update={"agent": released_defaults.upgrade_agent(trials.agent)})
        for trials in manifest.trial_sets
    ]
    if study := manifest.study:
        saved_versions = [
            (experiment.environment_name, experiment.environment_version)
            for experiment in manifest.experiments
            if experiment.environment_name and experiment.environment_version
        ]
        agents = [trials.agent for trials in manifest.trial_sets]
        spec = released_defaults.upgrade_study_spec(study.spec, saved_versions, agents)
        study = study.model_copy(update={"spec": spec})
    return manifest.model_copy(update={"trial_sets": trial_sets, "study": study})


class _BoundedReader:
    """Limits reads, since ZipFile loads a central directory of any declared size into memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.seek, self.tell, self.seekable = file.seek, file.tell, lambda: True

    def read(self, size: int = -1) -> bytes:
        if size > _BYTES_PER_READ:
            raise zipfile.BadZipFile("it lists too many files")
        return self._file.read(size)


def _read_exactly(file: IO[bytes], size: int) -> bytes:
    content = io.BytesIO()
    while remaining := size - content.tell():
        if not content.write(file.read(min(remaining, _BYTES_PER_READ))):
            raise EOFError("it ends early")
    return content.getvalue()


@contextmanager
def _wrap_corruption_errors(name: str) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        raise error.prefix_fields(name) from None
    except _CORRUPTION_ERRORS as error:
        message = "is damaged" if name else "the file is damaged, cut short or not an archive"
        raise SpecError(FieldError(name, f"{message} ({str(error)[:200]})")) from None


def _check_episodes(records: NDArray, archived: ArchivedTrialSet) -> None:
    steps, reasons = records["steps"], records["endings"]
    return_fields = {"returns", "discounted_returns", "evaluation"} & {*(records.dtype.names or ())}
    if not (
        1 <= steps.min() <= steps.max() <= archived.max_steps
        and reasons.max() <= TERMINATED_WITHOUT_GOAL
        and (steps[reasons == TRUNCATED] == archived.max_steps).all()
        and all((np.abs(records[name]) <= _MAX_ABSOLUTE_RETURN).all() for name in return_fields)
    ):
        raise SpecError(FieldError("", "holds an episode that no trial of its spec can have"))


def _convert_record(index: int, record: np.void) -> TrialResult:
    return build_result(index, {name: record[name] for name in record.dtype.names or ()})
