"""Keeps the frames that the model is unsure of, with model-labelled boxes, as a YOLO dataset to train on."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import yaml

from edgedet.camera.analytics.results import Result
from edgedet.camera.config import Collect
from edgedet.camera.sinks.base import DiskSink
from edgedet.camera.sinks.privacy import PrivacyCutoff
from edgedet.camera.sinks.storage import StorageFolder, write_whole
from edgedet.camera.sinks.video import video_name
from edgedet.core import boxes
from edgedet.core.errors import EdgedetError
from edgedet.core.files import to_system
from edgedet.core.media.images import encode_image
from edgedet.core.settings import read_yaml

logger = logging.getLogger(__name__)

_FOLDER = "collected"
_HEADING = (
    "# Model-labelled by `edgedet watch`, in frames that the model was unsure of: correct the labels, then train.\n"
)
# Frames that follow one another are alike, so they go to `val` in runs. The first run starts with the second frame.
_CYCLE, _VALIDATION_PLACES = 20, range(1, 5)
_SAME_DOUBT = 0.5  # the IoU at which an uncertain box is one that has been kept already
_REMEMBERED_DOUBTS = 50  # for each camera


class Collector(DiskSink):
    """At its cap it stops, and deletes nothing: someone may be correcting the labels."""

    def __init__(
        self, storage: StorageFolder, settings: Collect, class_names: Sequence[str], cutoff: PrivacyCutoff
    ) -> None:
        super().__init__("collect", most_tasks=8)
        self._folder, self._settings = storage.claim() / _FOLDER, settings
        self._cap, self._cutoff = storage.cap("collected_mb"), cutoff
        self._description = {"train": "images/train", "val": "images/val", "names": list(class_names)}
        description = self._folder / "data.yaml"
        if description.exists() and read_yaml(description, as_text=True).get("names") != list(class_names):
            raise EdgedetError(f"{self._folder} holds labels of other classes than this model's: move it away")
        files = [path for path in self._folder.rglob("*") if path.is_file()]
        self._size = sum(path.stat().st_size for path in files)
        self._frames = sum(path.suffix == ".jpg" for path in files)
        self._is_at_cap = False
        self._last_kept: dict[str, float] = {}
        self._doubts: dict[str, np.ndarray] = {}  # the uncertain boxes of the frames last kept

    def put(self, result: Result) -> None:
        since_last = result.seconds - self._last_kept.get(result.source, -math.inf)
        if self._is_at_cap or round(since_last, 6) < self._settings.every:
            return
        found, (lowest, highest) = result.unfiltered, self._settings.scores
        is_uncertain = (found.scores >= lowest) & (found.scores <= highest) & result.scene.reported[found.class_ids]
        doubts = found.xyxy[is_uncertain & ~result.scene.is_masked(found, result.image.shape)]
        known = self._doubts.get(result.source, np.empty((0, 4)))
        new = doubts[~(boxes.iou(doubts, known) > _SAME_DOUBT).any(axis=1)]
        keep = self._cutoff.guarded(partial(self._keep, result))
        if len(new) and self._submit(keep, result.live, held_bytes=result.image.nbytes):
            self._last_kept[result.source] = result.seconds
            self._doubts[result.source] = np.vstack([known, new])[-max(_REMEMBERED_DOUBTS, len(doubts)) :]

    def _keep(self, result: Result) -> None:
        split = "val" if self._frames % _CYCLE in _VALIDATION_PLACES else "train"
        stem = Path(to_system(video_name(result))).stem
        files = {
            self._folder / "labels" / split / f"{stem}.txt": _label_text(result).encode(),
            self._folder / "images" / split / f"{stem}.jpg": encode_image(result.blurred()),
        }
        if not (self._folder / "data.yaml").exists():
            description = _HEADING + yaml.safe_dump(self._description, allow_unicode=True, sort_keys=False)
            files = {self._folder / "data.yaml": description.encode()} | files
        size = sum(map(len, files.values()))
        if self._size + size > self._cap:
            if not self._is_at_cap:
                logger.warning(f"{self._folder} has reached `collected_mb`, and gets no more frames until a restart")
            self._is_at_cap = True
            return
        (self._folder / "images" / "val").mkdir(parents=True, exist_ok=True)  # data.yaml names it from the start
        for path, content in files.items():
            write_whole(path, content)
        self._size += size
        self._frames += 1


def _label_text(result: Result) -> str:
    """Every object over its score is labelled, filtered out or not: in training, one with no label is background."""
    found = result.unfiltered
    found = found[found.scores >= result.scene.scores[found.class_ids]]
    fractions = found.xyxy / np.tile(result.image.shape[1::-1], 2)
    rows = boxes.xyxy_to_cxcywh(fractions)
    return "".join(
        f"{class_id} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
        for class_id, (x, y, width, height) in zip(found.class_ids.tolist(), rows.tolist(), strict=True)
    )
