"""Target devices and INT8 calibration profiles."""

from typing import Literal

from pydantic import Field, PositiveInt

from edgedet.core.schema import Schema, validate
from edgedet.core.settings import read_settings

Precision = Literal["int8", "fp32"]
THIS_MACHINE = "cpu"


class Target(Schema):
    """How to export for a device. A profile holds settings, never performance figures."""

    name: str
    description: str = ""
    runtimes: list[str] = Field(min_length=1)
    precisions: list[Precision] = Field(min_length=1)
    channel_alignment: PositiveInt
    threads: PositiveInt | None = None
    local: bool = False  # whether the exporting machine is the device, so that speed can be measured here


class CalibrationProfile(Schema):
    name: str
    description: str = ""
    images: PositiveInt = 128
    method: Literal["peaks", "minmax", "percentile", "mse"] = "peaks"
    percentile: float = Field(default=99.999, gt=50, le=100)
    keep_float: list[str] = Field(default_factory=list)


def load_target(name: str) -> Target:
    return validate(Target, read_settings("devices", name), f"target {name}")


def load_calibration_profile(name: str) -> CalibrationProfile:
    return validate(CalibrationProfile, read_settings("calibration", name), f"calibration profile {name}")
