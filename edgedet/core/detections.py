"""The one result type of every detector and back end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from edgedet.core.errors import EdgedetError

if TYPE_CHECKING:
    from edgedet.core.media.inputs import ImageLike


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image, best first.

    `xyxy` is (N, 4) float32 corners in pixels, `scores` is (N,) float32 and `class_ids` is (N,) integers.
    `class_names` are those of all the model's classes, by id.
    """

    xyxy: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    class_names: Sequence[str] = field(default=(), repr=False)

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
        if isinstance(rows, bool | np.bool_):  # NumPy would take it for row 0 or row 1
            raise EdgedetError(
                f"detections cannot be selected by {rows}: give a value for each. `names` is a list, so to select a "
                'class by its name, use `found[[name == "car" for name in found.names]]`'
            )
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        return Detections(self.xyxy[rows], self.scores[rows], self.class_ids[rows], self.class_names)

    @property
    def names(self) -> list[str]:
        """The name of each detection's class."""
        class_names = self._known_class_names()
        return [class_names[class_id] for class_id in self.class_ids.tolist()]

    def to_records(self, class_names: Sequence[str] | None = None) -> list[dict[str, Any]]:
        """Each detection as plain values for JSON: its `class`, `class_id`, `score` and `xyxy`.

        `class_names` replaces the model's own.
        """
        class_names = class_names or self._known_class_names()
        corners = self.xyxy.astype(float).round(2).tolist()
        return [
            {"class": class_names[class_id], "class_id": class_id, "score": round(score, 4), "xyxy": xyxy}
            for xyxy, score, class_id in zip(corners, self.scores.tolist(), self.class_ids.tolist(), strict=True)
        ]

    def crops(self, image: "ImageLike") -> list[Any]:
        """A copy of the pixels that each box touches: PIL images from a PIL image, and otherwise BGR arrays."""
        pixels = self._pixels_of(image)
        top_left = np.floor(self.xyxy[:, :2]).clip(min=0).astype(int)
        bottom_right = np.ceil(self.xyxy[:, 2:]).clip(min=0).astype(int)
        return [
            _in_the_form_of(image, pixels[top:bottom, left:right].copy())
            for (left, top), (right, bottom) in zip(top_left, bottom_right, strict=True)
        ]

    def draw(self, image: "ImageLike") -> Any:
        """A copy of the image with boxes and captions: a PIL image from a PIL image, and otherwise a BGR array."""
        from edgedet.core.media.drawing import annotate  # which imports this module

        picture = annotate(self._pixels_of(image), self, self._known_class_names())
        return _in_the_form_of(image, picture)

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64))

    @classmethod
    def join(cls, parts: Sequence["Detections"]) -> "Detections":
        """All the detections of several parts, which come from one model."""
        if not parts:
            return cls.empty()
        return cls(
            xyxy=np.concatenate([part.xyxy for part in parts]),
            scores=np.concatenate([part.scores for part in parts]),
            class_ids=np.concatenate([part.class_ids for part in parts], dtype=np.int64),
            class_names=parts[0].class_names,
        )

    def _known_class_names(self) -> Sequence[str]:
        if len(self) and not self.class_names:
            raise EdgedetError("these detections have no class names: make them with `class_names`")
        return self.class_names

    def _pixels_of(self, image: "ImageLike") -> np.ndarray:
        from edgedet.core.media.inputs import load_image

        pixels = load_image(image)
        height, width = pixels.shape[:2]
        if (self.xyxy[:, 2:] > (width, height)).any():
            raise EdgedetError(f"the boxes reach outside this {width}×{height} image: give the one they were found in")
        return pixels


def _in_the_form_of(original: "ImageLike", bgr: np.ndarray) -> Any:
    from edgedet.core.media.inputs import is_pil_image

    if not is_pil_image(original):
        return bgr
    from PIL import Image

    # PIL has 16 bits only for grey, and such an image came in as three equal channels.
    return Image.fromarray(bgr[..., ::-1] if bgr.dtype == np.uint8 else bgr[..., 0])
