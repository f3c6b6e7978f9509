"""What a network takes and gives: all that pre- and post-processing need to know about it."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from edgedet.core.schema import Schema

Enhance = Literal["none", "msrcr"]
NmsMethod = Literal["hard", "soft"]


class InputSpec(Schema):
    """A batch of letterboxed uint8 BGR images, laid out as (batch, height, width, 3)."""

    height: PositiveInt
    width: PositiveInt
    batch: PositiveInt = 1
    enhance: Enhance = "none"

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.height, self.width, 3


class Level(Schema):
    """One grid of a YOLO head. Anchors are (width, height) in input pixels."""

    stride: PositiveInt
    anchors: list[tuple[PositiveFloat, PositiveFloat]]
    xy_scale: PositiveFloat


class GridOutput(Schema):
    """YOLO logits: one (batch, rows, columns, anchors × row) tensor per level.

    Each anchor's row is x, y, width, height, objectness and then the classes.
    """

    kind: Literal["grid"] = "grid"
    size_coding: Literal["squared-sigmoid", "exp"]
    levels: list[Level]


class RegionOutput(Schema):
    """A two-stage detector's (batch, regions, classes, 4) xyxy boxes and (batch, regions, classes) scores."""

    kind: Literal["regions"] = "regions"


OutputSpec = Annotated[GridOutput | RegionOutput, Field(discriminator="kind")]


class Contract(Schema):
    class_names: list[str] = Field(min_length=1)
    input: InputSpec
    output: OutputSpec
    nms: NmsMethod = "hard"


class Origin(Schema):
    """Where a model's starting weights came from."""

    name: str = "random initialisation"
    sha256: str | None = None
    licence: str = "none: trained from scratch"
