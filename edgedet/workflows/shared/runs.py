"""The folders of long jobs, which resume when their inputs are the same and are never replaced unasked.

A run's `run.json` holds its command, its inputs and, once it has finished, its result. Every function here takes a
folder that the caller holds with `core.outputs.claimed`.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

import edgedet
from edgedet.core.errors import EdgedetError, abridged, parameter
from edgedet.core.files import fingerprint, read_json, sha256, write_text
from edgedet.core.outputs import is_vacant, not_our_output, record_written, remove_written, written_files
from edgedet.data.dataset import Dataset, Sample

RUN_RECORD = "run.json"

# Values are JSON, or settings as they are: those are compared by meaning, and not by which fields they had when stored.
Inputs = Mapping[str, Any]

# Hours of training must outlast an upgrade, so these stages do not depend on `code_digest`. Raise a stage's number
# when a change to its code makes its earlier results, or a half-finished run, wrong to go on with.
# `tests/stored/test_revisions.py` notices such a change.
# `train_p2` and `train_anchors` count the changes that concern only a stride-4 level, and only fitted anchors.
REVISIONS = {"train": 1, "train_p2": 2, "train_anchors": 2, "prune": 3}

# What release 0.2.0 wrote, which kept no list of it.
_TRAINING_FILES = ("best.safetensors", "resume.safetensors", "log.csv", "curves.png", "batch.jpg", "predictions.jpg")
_TENSORBOARD_EVENTS = "tensorboard/events.out.tfevents.*"
_FILES_BY_COMMAND = {
    "train": (*_TRAINING_FILES, _TENSORBOARD_EVENTS),
    "prune": (*_TRAINING_FILES, _TENSORBOARD_EVENTS, "cut.safetensors"),
    "build": ("best.safetensors", "result.json", "report.html", "report.md", "report.csv"),
    "ablate": ("ablation.csv",),
    "export": (),  # the stage of a build, whose bundles are output folders of their own
}


def samples_digest(samples: Sequence[Sample]) -> str:
    """A hash of the images' names and content, and of their labels."""

    def described(sample: Sample) -> list[Any]:
        labels = sample.xyxy, sample.class_ids, sample.crowd, sample.ignore_xyxy
        return [sample.path.name, sha256(sample.path), *(array.tolist() for array in labels)]

    return fingerprint(*map(described, samples))


@lru_cache(maxsize=1)  # it reads every image, and each stage of a build asks
def dataset_digest(dataset: Dataset) -> str:
    return fingerprint(dataset.class_names, *(samples_digest(dataset.split(name)) for name in ("train", "val")))


def code_digest() -> str:
    """A hash of edgedet's version and source, for a stage that is quick enough to redo after any upgrade."""
    return fingerprint(edgedet.__version__, _source_hashes())


@cache
def _source_hashes() -> list[str]:
    return [sha256(file) for file in sorted(Path(edgedet.__file__).parent.rglob("*.py"))]


def stage_folder(out: Path, name: str, inputs: Inputs) -> Path:
    """The folder under `out/stages` that holds a stage's run with these inputs, or else a new name for one."""
    for file in sorted(out.glob(f"stages/{name}-*/{RUN_RECORD}")):
        if not _changed(_read(file.parent), inputs):
            return file.parent
    return out / "stages" / f"{name}-{fingerprint(to_jsonable_python(inputs))[:8]}"


def begin(folder: Path, command: str, inputs: Inputs, overwrite: bool = False) -> dict[str, Any] | None:
    """Start or resume a run. Returns its result if the same run has already finished there."""
    if (folder / RUN_RECORD).is_file():
        record = _read(folder)
        if record["command"] != command:
            raise EdgedetError(f"{folder} holds the output of another command: choose another {parameter('out')}")
        if "version" not in record:
            _adopt_files(folder, record)
        changed = _changed(record, inputs)
        result = record.get("result")
        checkpoint_is_gone = result and "checkpoint" in result and not (folder / result["checkpoint"]).is_file()
        if not (overwrite or changed or checkpoint_is_gone):
            return result
        holds_work = result or any(folder.glob("*.safetensors"))
        if changed and holds_work and not overwrite:
            settings = [words for key in changed for words in _changed_settings(record["inputs"].get(key), inputs[key])]
            details = f", in which {abridged(settings)}" if settings else ""
            raise EdgedetError(
                f"{folder} holds a run with other inputs ({', '.join(changed)}){details}: "
                f"choose another {parameter('out')}, or pass {parameter('overwrite', True)}"
            )
        remove_written(folder, needed=written_files(folder))
    elif not is_vacant(folder):
        raise not_our_output(folder)
    record_written(folder, command)
    _write(folder, {"command": command, "version": edgedet.__version__, "inputs": to_jsonable_python(inputs)})
    return None


def recorded(folder: Path, key: str) -> Any:
    return _read(folder).get(key)


def update(folder: Path, **entries: Any) -> None:
    """Add JSON values to a run's record."""
    _write(folder, _read(folder) | entries)


def finish(folder: Path, result: dict[str, Any]) -> None:
    """Mark a run as finished."""
    update(folder, result=result)


def _changed(record: dict[str, Any], inputs: Inputs) -> list[str]:
    return [key for key, value in inputs.items() if not _same(record["inputs"].get(key), value)]


def _changed_settings(stored: Any, current: Any) -> list[str]:
    """Such as "epochs was 2", for each setting of an input that had another number."""
    if isinstance(current, list) and isinstance(stored, list):
        return [words for pair in zip(stored, current, strict=False) for words in _changed_settings(*pair)]
    if not (isinstance(current, BaseModel) and isinstance(stored, dict)):
        return []
    numbers = {key: value for key, value in stored.items() if isinstance(value, int | float)}
    return [f"{key} was {value}" for key, value in numbers.items() if getattr(current, key, value) != value]


def _same(stored: Any, current: Any) -> bool:
    """Whether a stored input means what `current` does. A field that settings have gained since takes its default."""
    if isinstance(current, BaseModel):
        try:
            return type(current).model_validate(stored).model_dump() == current.model_dump()
        except ValidationError:
            return False
    if isinstance(current, dict):
        return isinstance(stored, dict) and all(_same(stored.get(key), value) for key, value in current.items())
    if isinstance(current, list):
        return isinstance(stored, list) and len(stored) == len(current) and all(map(_same, stored, current))
    return stored == current


def _adopt_files(folder: Path, record: dict[str, Any]) -> None:
    """Release 0.2.0 kept no list of a run's files, so those under its names are taken for its own."""
    command = record["command"]
    paths = [path for pattern in _FILES_BY_COMMAND[command] for path in folder.glob(pattern)]
    record_written(folder, command, [path.relative_to(folder).as_posix() for path in paths])
    _write(folder, record | {"version": "0.2.0"})


def _read(folder: Path) -> dict[str, Any]:
    record = read_json(folder / RUN_RECORD)
    if not (isinstance(record, dict) and "command" in record and isinstance(record.get("inputs"), dict)):
        raise not_our_output(folder)
    record["inputs"].setdefault("revision", 1)  # release 0.2.0 stored none
    return record


def _write(folder: Path, record: dict[str, Any]) -> None:
    write_text(folder / RUN_RECORD, json.dumps(record, indent=1))
