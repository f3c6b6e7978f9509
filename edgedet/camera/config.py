"""The settings of `edgedet watch`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from edgedet.camera.credentials import expand, redact
from edgedet.core.errors import EdgedetError
from edgedet.core.schema import Schema, validate
from edgedet.core.settings import read_yaml
from edgedet.core.thresholds import DEFAULT_IOU, DEFAULT_SCORE

Corners = list[tuple[float, float]]


def _check_polygon(corners: Corners) -> Corners:
    if not all(0 <= value <= 1 for corner in corners for value in corner):
        raise ValueError("corners are fractions of the frame, from 0 to 1: divide pixels by its width and height")
    (left, top), *others = corners
    spokes = [(x - left, y - top) for x, y in others]
    if all(abs(a * d - b * c) < 1e-9 for a, b in spokes for c, d in spokes):
        raise ValueError("these corners enclose nothing: give three or more that are not in a line")
    return corners


def _check_text(value: Any) -> Any:
    """YAML reads 0123 as 83, so a number cannot be turned back into what was written."""
    if isinstance(value, int | float):
        raise ValueError("this is text: put it in quotes")
    return value


def _matching(pattern: str, remedy: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(remedy)
        return text

    return AfterValidator(check)


def _section(key: str, value: Any) -> Any:
    """Lets one value stand for a section that has only that key."""
    return {key: value} if isinstance(value, str | int | os.PathLike) else value


def _shorthand(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: _section(key, value))


def _cameras(value: Any) -> Any:
    return [_section("source", item) for item in value] if isinstance(value, list | tuple) else value


Zones = dict[str, Annotated[Corners, Field(min_length=3), AfterValidator(_check_polygon)]]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Port = Annotated[int, Field(ge=1, le=65535, strict=False)]
Text = Annotated[str, BeforeValidator(_check_text)]
# `Path.expanduser` would raise on a name such as ~old.
Place = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111
Host = Annotated[
    str,
    _matching(r"[\w.-]+|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:]*", "give the name alone, and `port` and the login apart"),
]
Topic = Annotated[str, _matching(r"[^+#]+", "give a prefix with no wildcard (+ or #)")]


class Camera(Schema):
    source: Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, int | os.PathLike) else v)] = Field(
        min_length=1, repr=False
    )
    name: Text | None = Field(None, min_length=1)
    zones: Zones = Field(default_factory=dict)
    rotate: Literal[0, 90, 180, 270] = 0
    size: tuple[PositiveInt, PositiveInt] | None = None
    max_fps: PositiveFloat | None = None
    stall: PositiveFloat = 3.0
    decoder_threads: PositiveInt = 1


class Rule(Schema):
    name: str = Field(min_length=1)
    classes: Names = Field(min_length=1)
    zone: str | None = None
    seconds: NonNegativeFloat = 0.0
    score: float = Field(0.0, ge=0, le=1)
    anchor: Literal["centre", "bottom"] = "centre"


class Mqtt(Schema):
    host: Host
    port: Port | None = None
    topic: Topic | None = None
    username: Text | None = None
    password: Text | None = Field(None, repr=False)
    tls: bool = False
    ca: Place | None = None
    certificate: Place | None = None
    key: Place | None = None


class Webhook(Schema):
    url: str = Field(repr=False)
    headers: dict[str, Text] = Field(default_factory=dict, repr=False)
    timeout: PositiveFloat = 10.0


class Http(Schema):
    port: Port
    host: str = Field("127.0.0.1", min_length=1)


class Storage(Schema):
    folder: Place = Path("runs/watch")
    snapshots_mb: PositiveFloat = 500.0
    video_mb: PositiveFloat | None = None  # files have an end, so these two have a default only with live cameras
    logs_mb: PositiveFloat | None = None
    queued_events: PositiveInt = 10_000


class Config(Schema):
    cameras: Annotated[list[Camera], BeforeValidator(_cameras)] = Field(default_factory=list)
    score: float = DEFAULT_SCORE
    iou: float = DEFAULT_IOU
    tile: int | None = None
    backend: str | None = None
    precision: str | None = None
    workers: int | None = Field(None, ge=1, le=64)
    track: bool = False
    forget: float = Field(2.0, gt=0, le=30)
    zones: Zones = Field(default_factory=dict)
    rules: list[Rule] = Field(default_factory=list)
    jsonl: Place | None = None
    overwrite: bool = False
    video: bool = False
    video_fps: float = Field(15.0, ge=1, le=120)
    mqtt: Annotated[Mqtt | None, _shorthand("host")] = None
    webhook: Annotated[Webhook | None, _shorthand("url")] = None
    http: Annotated[Http | None, _shorthand("port")] = None
    storage: Annotated[Storage, _shorthand("folder")] = Field(default_factory=Storage)


def load_config(config: str | os.PathLike[str] | Mapping[str, Any] | None, overrides: Mapping[str, Any]) -> Config:
    """A YAML file's or a mapping's settings under `overrides`, with environment variables filled in."""
    origin = config if isinstance(config, str | os.PathLike) else "settings"
    try:
        values = read_yaml(Path(config)) if isinstance(config, str | os.PathLike) else dict(config or {})
        values |= overrides
        return validate(Config, {key: _expanded(value, key) for key, value in values.items()}, origin)
    except EdgedetError as error:
        raise EdgedetError(_without_values(str(error))) from None


def _expanded(value: Any, key: object) -> Any:
    """Sources keep their variables for now, so that a camera's default name can leave those parts out."""
    if isinstance(value, dict):
        return {inner: _expanded(item, inner) for inner, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, key) for item in value]
    return expand(value) if isinstance(value, str) and key not in ("source", "cameras") else value


def _without_values(message: str) -> str:
    """The YAML parser and the validator quote what they refuse, which may be a password."""
    place, invalid, problem = message.partition("not valid YAML")
    if problem.startswith(" (expected ',' or"):  # the parser names its tokens, and none of the text
        return f"{message}, and within {{ }} or [ ] put a value that holds ${{NAME}} in quotes"
    if invalid:
        return place + invalid + redact(re.sub(r"""['"].{4,}['"](?=\))""", "…", problem))
    if "://" in message or re.search(r": (mqtt|webhook|cameras(\.\d+)?(\.source)?:)", message):
        message = message.partition(" (got ")[0]
    return redact(message)
