"""The one result type of every detector and back end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image, best first.

    `xyxy` is (N, 4) float32 corners in pixels, `scores` is (N,) float32 and `class_ids` is (N,) integers.
    """

    xyxy: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray

    def __post_init__(self) -> None:
        count = len(self.scores)
        shapes = self.xyxy.shape, self.scores.shape, self.class_ids.shape
        if shapes != ((count, 4), (count,), (count,)):
            raise ValueError(f"expected shapes (N, 4), (N,) and (N,), got {shapes}")

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[tuple[np.ndarray, float, int]]:
        """Each detection's box, score and class id."""
        return zip(self.xyxy, self.scores.tolist(), self.class_ids.tolist(), strict=True)

    def __getitem__(self, rows: Any) -> "Detections":
        """The detections picked by a mask, an index, an index array or a slice."""
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        return Detections(self.xyxy[rows], self.scores[rows], self.class_ids[rows])

    def to_records(self, class_names: Sequence[str]) -> list[dict[str, Any]]:
        """Each detection as plain values for JSON: its `class`, `class_id`, `score` and `xyxy`."""
        rows = zip(
            self.xyxy.astype(float).round(2).tolist(), self.scores.tolist(), self.class_ids.tolist(), strict=True
        )
        return [
            {"class": class_names[class_id], "class_id": class_id, "score": round(score, 4), "xyxy": xyxy}
            for xyxy, score, class_id in rows
        ]

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64))

    @classmethod
    def join(cls, parts: Sequence["Detections"]) -> "Detections":
        columns = zip(*((part.xyxy, part.scores, part.class_ids) for part in (cls.empty(), *parts)), strict=True)
        return cls(*(np.concatenate(column) for column in columns))
