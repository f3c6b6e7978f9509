"""The bundle: a folder of graphs and records that a JSON manifest describes."""

import json
import os
from dataclasses import dataclass
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from edgedet import __version__
from edgedet.core.bundle_upgrade import upgrade_manifest
from edgedet.core.contract import Contract, Origin
from edgedet.core.detections import Detections
from edgedet.core.errors import EdgedetError, unknown_name
from edgedet.core.files import exists, fingerprint, is_file, read_json, sha256, write_text
from edgedet.core.redaction import is_url
from edgedet.core.schema import Schema, validate_stored
from edgedet.core.target import Precision

MANIFEST = "manifest.json"
FLOAT_GRAPH = "float.onnx"
CALIBRATION_RECORD = "calibration.json"
THRESHOLDS = "thresholds.json"

Verdict = Literal["within", "over", "cannot_tell"]  # how a change in accuracy, with its interval, stands to a budget


class Stage(str, Enum):
    """A model on the way from the one that the user gave to the deployed graphs."""

    SOURCE = "source"  # the checkpoint or ONNX file, at the exported input size
    TRAINED_SHAPE = "trained_shape"  # the source model at its own size, where the user chose to export at another
    DENSE = "dense"  # what `build` trained, before pruning
    RESIZED = "resized"  # the dense model at the pruned one's input size
    PRUNED = "pruned"
    FLOAT = "float"  # the bundle's float graph

    @property
    def label(self) -> str:
        """Its name in messages, reports and the keys of JSON output."""
        return {Stage.TRAINED_SHAPE: "trained shape", Stage.FLOAT: "float graph"}.get(self, f"{self.value} model")


class Variant(Schema):
    """One way to run the model: a graph on a back end."""

    backend: str
    precision: Precision
    graph: str  # the file that the back end loads
    output_form: str = "dense"  # how the graph gives its head's outputs, which decides the decoder
    threads: PositiveInt | None = None
    float_layers: list[str] = Field(default_factory=list)
    int8_share: float | None = None  # of the multiply-adds, for an INT8 graph
    tuning_drop: float | None = None
    simulated: bool = False  # whether `tuning_drop` comes from the CPU standing in for the back end
    verdict: Verdict | None = None  # of validation, against the budget
    validation_drop: float | None = None
    vetoed: bool = False  # validation found it over the budget, so it runs only when asked for by name
    workspace_mib: PositiveInt | None = None
    dla_core: NonNegativeInt | None = None
    rank: int | None = None  # its place by speed at export; None leaves the choice to the device
    ranked_on: str | None = None  # the machine where `rank` holds; None: any

    @property
    def name(self) -> str:
        return f"{self.backend}-{self.precision}"


class Manifest(Schema):
    format_version: int = 3
    edgedet_version: str = __version__
    name: str
    contract: Contract
    origin: Origin
    targets: list[str]
    max_drop: float
    imported: bool = False  # whether it was trained elsewhere, which makes its tuning split larger
    variants: list[Variant] = Field(min_length=1)
    references: dict[Stage, str] = Field(default_factory=dict)  # files of detections, the source model's first
    notes: list[str] = Field(default_factory=list)
    files: dict[str, str] = Field(default_factory=dict)  # name → SHA-256

    @model_validator(mode="after")
    def _files_stay_inside(self) -> "Manifest":
        for name in (*self.files, *self.references.values(), *(variant.graph for variant in self.variants)):
            if name != Path(name).name or name.startswith(".") or "\\" in name or "\0" in name:
                raise ValueError(f"file '{name}' lies outside the bundle")
        return self


class StoredThresholds(Schema):
    """Score thresholds by class. They are added after export, so the manifest and its digest leave them out."""

    format_version: int = 3
    bundle_digest: str
    """The bundle that they were chosen for. After a new export, choose them again."""
    goal: str
    """What `--suggest` was asked for, as a record."""
    scores: dict[str, Annotated[float, Field(ge=0, le=1)]]
    """By class name, the least score to report. A class that is left out keeps the general score."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    digest: str  # of the manifest as it is stored, so that no upgrade or new field changes it

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        if not folder.exists() and is_url(str(folder)):  # its password must not be shown
            raise EdgedetError("a bundle cannot be a URL: give its folder on this machine")
        if not exists(folder):
            raise EdgedetError(f"bundle {folder} does not exist: check the path")
        if not is_file(folder / MANIFEST):
            nearby = [other for other in (folder / "bundle", folder.parent) if (other / MANIFEST).is_file()]
            remedy = f"use {nearby[0]}" if nearby else "make one with `edgedet export`"
            raise EdgedetError(f"{folder} is not a bundle, as it has no {MANIFEST}: {remedy}")
        stored = read_json(folder / MANIFEST)
        manifest = validate_stored(
            Manifest, stored, folder / MANIFEST, upgrade=partial(upgrade_manifest, folder=folder)
        )
        for name in manifest.files:
            if not Path(os.path.realpath(folder / name)).is_relative_to(folder.resolve()):
                raise EdgedetError(
                    f"{folder / name} is a link that leads outside the bundle: put the file itself there, "
                    "as `cp -rL` does"
                )
        return cls(folder, manifest, digest=fingerprint(stored))

    @classmethod
    def seal(cls, folder: Path, manifest: Manifest) -> "Bundle":
        """Write the manifest with the hashes of the files now in `folder`."""
        files = {path.name: sha256(path) for path in sorted(folder.iterdir()) if path.name != MANIFEST}
        sealed = manifest.model_copy(update={"files": files})
        text = sealed.model_dump_json(indent=1)
        (folder / MANIFEST).write_text(text, encoding="utf-8")
        return cls(folder, sealed, digest=fingerprint(json.loads(text)))

    def file(self, name: str) -> Path:
        """The path of a file of the bundle, once its content is verified."""
        path = self.folder / name
        if name not in self.manifest.files or not path.is_file() or sha256(path) != self.manifest.files[name]:
            raise EdgedetError(
                f"bundle {self.folder} is damaged: {name} is missing or changed; copy or export it again"
            )
        return path

    def stored_thresholds(self) -> dict[str, float]:
        """The score threshold of each class that has one of its own."""
        remedy = "choose them with `edgedet eval BUNDLE --data DATA --save-thresholds`"
        stored = self._read_thresholds()
        if stored is None:
            raise EdgedetError(f"bundle {self.folder} has no stored thresholds: {remedy}")
        if stored.bundle_digest != self.digest:
            raise EdgedetError(f"{self.folder / THRESHOLDS} was chosen for another export of the model: {remedy}")
        return stored.scores

    def thresholds_to_keep(self) -> dict[str, float]:
        """Those that are stored for this export, if any. A file that cannot be read may hold edits, and is an error."""
        stored = self._read_thresholds()
        return stored.scores if stored and stored.bundle_digest == self.digest else {}

    def store_thresholds(self, scores: dict[str, float], goal: str) -> None:
        """In place of any that were stored before."""
        stored = StoredThresholds(bundle_digest=self.digest, goal=goal, scores=scores)
        write_text(self.folder / THRESHOLDS, stored.model_dump_json(indent=1))

    def reference(self, stage: Stage) -> dict[str, Detections]:
        """A stage's detections on the validation images, by each image file's SHA-256."""
        with np.load(self.file(self.manifest.references[stage])) as stored:
            everything = Detections(stored["xyxy"], stored["scores"], stored["class_ids"].astype(np.int64))
            counts, hashes = stored["counts"], stored["hashes"].tolist()
        ends = np.cumsum(counts)
        return {key: everything[end - count : end] for key, count, end in zip(hashes, counts, ends, strict=True)}

    def _read_thresholds(self) -> StoredThresholds | None:
        """None if there is no such file. People edit it by hand, so a fault in it is most likely a typo."""
        path = self.folder / THRESHOLDS
        if not path.exists():
            return None
        remedy = "correct it, or delete the file and save the thresholds again"
        stored = validate_stored(StoredThresholds, read_json(path, remedy=remedy), path, remedy=remedy)
        class_names = self.manifest.contract.class_names
        unknown = [name for name in stored.scores if name not in class_names]
        if unknown and stored.bundle_digest == self.digest:
            raise unknown_name(f"class in {path}", unknown[0], class_names)
        return stored


def write_reference(path: Path, found: dict[str, Detections]) -> None:
    """Store detections by image hash, as `Bundle.reference` reads them."""
    everything = Detections.join(list(found.values()))
    np.savez_compressed(
        path,
        hashes=np.array(list(found)),
        counts=np.array([len(detections) for detections in found.values()]),
        xyxy=everything.xyxy,
        scores=everything.scores,
        class_ids=everything.class_ids.astype(np.uint16),
    )
