"""Output folders of long jobs, which resume when their inputs are the same and are never replaced unasked."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgedet.core.errors import EdgedetError
from edgedet.core.files import check_output, fingerprint, read_json, sha256, write_text
from edgedet.data.dataset import Sample

RECORD = "run.json"


def samples_digest(samples: Sequence[Sample]) -> str:
    """A hash of the images' names and content, and of their labels."""
    return fingerprint(
        *(
            [s.path.name, sha256(s.path), *(a.tolist() for a in (s.xyxy, s.class_ids, s.crowd, s.ignore_xyxy))]
            for s in samples
        )
    )


def claim(folder: Path, command: str, inputs: dict[str, Any], overwrite: bool) -> dict[str, Any] | None:
    """Make `folder` this job's. Returns its result if the same job has already finished there."""
    if (folder / RECORD).is_file():
        record = read_json(folder / RECORD)
        if not isinstance(record, dict) or record.get("command") != command:
            raise EdgedetError(f"{folder} holds the output of another command: choose another --out")
        changed = [key for key in inputs if fingerprint(record["inputs"].get(key)) != fingerprint(inputs[key])]
        if overwrite:
            shutil.rmtree(folder)
        elif changed:
            raise EdgedetError(
                f"{folder} holds a run with other inputs ({', '.join(changed)}): choose another --out, or pass --overwrite"
            )
        else:
            for leftover in folder.glob(".*.partial"):
                shutil.rmtree(leftover)
            return record.get("result")
    check_output(folder, overwrite, RECORD)
    write_text(folder / RECORD, json.dumps({"command": command, "inputs": inputs}, indent=1))
    return None


def finish(folder: Path, result: dict[str, Any]) -> dict[str, Any]:
    write_text(folder / RECORD, json.dumps(read_json(folder / RECORD) | {"result": result}, indent=1))
    return result
