"""The settings of `edgedet watch`. Each key's docstring is its line in the reference."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from edgedet.camera.config_values import (
    Host,
    Line,
    Names,
    PixelsByClass,
    Polygon,
    Port,
    Score,
    ScoreByClass,
    Section,
    SourceText,
    Text,
    Topic,
    UserPath,
    host_and_port,
    shorthand,
    switch,
)
from edgedet.camera.credentials import expand
from edgedet.core.errors import EdgedetError
from edgedet.core.redaction import redact, secrets_in
from edgedet.core.schema import validate
from edgedet.core.settings import read_yaml

ConfigLike = str | os.PathLike[str] | Mapping[str, Any] | None

_LEFT_OUT_OF_A_DRY_RUN = ("mqtt", "webhook", "jsonl", "http", "video", "clips", "collect", "storage")
_ANY_VALUE = "1"  # passes for a host, a port, a path, a switch or a password


class Blur(Section):
    classes: Names = Field(default_factory=list)
    """Classes to blur wherever the model finds them."""
    areas: list[Polygon] = Field(default_factory=list)
    """Polygons that are always blurred."""


class ViewSettings(Section):
    """The keys that can be given for all cameras, and again for one."""

    zones: dict[str, Polygon] = Field(default_factory=dict)
    """Named polygons for rules: `pump: [[x, y], ...]`, in order round the edge, as fractions of the frame's sides."""
    lines: dict[str, Line] = Field(default_factory=dict)
    """Named lines for rules: `gate: [[x, y], [x, y]]`."""
    masks: list[Polygon] = Field(default_factory=list)
    """Polygons to ignore. A box whose centre lies in one is dropped, and a change there wakes no idle camera."""
    score: ScoreByClass = Field(default_factory=dict)
    """The least score to report: a number, or one by class, as in `{default: 0.4, drone: 0.2}`. Default: 0.25."""
    classes: Annotated[Names, Field(min_length=1)] | None = None
    """Report only these classes. Default: all."""
    min_size: PixelsByClass = Field(default_factory=dict)
    """The least length of a box's longer side, in pixels: a number, or one by class."""
    max_size: PixelsByClass = Field(default_factory=dict)
    """The greatest length of a box's longer side, in pixels: a number, or one by class."""
    blur: Blur = Field(default_factory=Blur)
    """What to blur in every picture that is stored, sent or shown."""
    gating: bool | None = None
    """Detect only once a second while the picture is still. Default: on for live cameras, and off for files."""


class Camera(ViewSettings):
    source: SourceText = Field(min_length=1, repr=False)
    """A URL, a USB camera, `csi:N`, a GStreamer pipeline or a file."""
    name: Text | None = Field(None, min_length=1)
    """Appears in records, events, topics and metrics. Default: the file's path, or the URL's host and its path if that
    is plain words."""
    rotate: Literal[0, 90, 180, 270] = 0
    """Degrees to turn the picture clockwise."""
    size: tuple[PositiveInt, PositiveInt] | None = None
    """The width and height to ask of a USB camera or a camera module. Default: its own, or [1280, 720] for `csi:`."""
    max_fps: PositiveFloat | None = None
    """The most frames a second to detect from a live camera. Default: no limit."""
    stall: PositiveFloat = 3.0
    """Seconds with no frame before reconnecting. Raise it for a camera that sends fewer."""
    decoder: Literal["auto", "cpu"] = "auto"
    """`cpu` keeps a Jetson's hardware decoder out of it."""
    decoder_threads: PositiveInt = 1
    """For a stream that one core cannot decode. Each further thread delays it by a frame."""


class Rule(Section):
    name: str = Field(min_length=1)
    """Appears in the rule's events."""
    classes: Names = Field(min_length=1)
    """The bundle's classes that the rule is about. Any of them counts."""
    zone: str | None = None
    """The zone that the object must be in. Default: the whole frame."""
    line: str | None = None
    """Fire on each crossing of this line. Such a rule takes no `seconds`, `count` or `report_end`."""
    direction: Literal["in", "out"] | None = None
    """`in` is to the right for someone who looks along the line from its first point. Default: both."""
    seconds: NonNegativeFloat | None = None
    """How long the object must stay. Default: 0, or 0.5 with `without`."""
    score: Score = 0.0
    """The least score that counts. At 0, every detection does."""
    anchor: Literal["centre", "bottom"] = "centre"
    """The point of the box that must be in the zone, or cross the line."""
    count: PositiveInt | None = None
    """The least number of objects at once. The rule then fires once for the group, and again only after the count has
    fallen and another object has made it up."""
    without: Names = Field(default_factory=list)
    """Classes that excuse an object if one lies at least half inside its box. Each excuses only one object."""
    cooldown: NonNegativeFloat = 0.0
    """Seconds after an event in which this rule fires no more on that camera."""
    report_end: bool = False
    """Fire again when the stay ends, with its length."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_blanks(cls, values: Any) -> Any:
        """A key that was left empty would make the rule wider than it was meant."""
        for key in ("zone", "line", "direction", "count", "seconds"):
            if isinstance(values, Mapping) and values.get(key, "absent") in (None, ""):
                raise ValueError(f"`{key}` is empty: give it a value, or remove the key")
        return values

    @model_validator(mode="after")
    def _check_kind(self) -> "Rule":
        if self.direction and not self.line:
            raise ValueError("`direction` needs a `line`: add one, or remove it")
        for key in ("seconds", "count", "report_end"):
            if self.line and getattr(self, key):
                raise ValueError(f"a crossing takes no time and is one object's: remove `{key}`, or `line`")
        return self


class Mqtt(Section):
    host: Host
    """The broker's name or address."""
    port: Port | None = None
    """The broker's port. Default: 1883, or 8883 with TLS."""
    topic: Topic | None = None
    """The prefix of every topic. Default: `edgedet/HOSTNAME`; a second watcher on the machine gets a suffix, logs it,
    and keeps it."""
    username: Text | None = None
    """The login's name."""
    password: Text | None = Field(None, repr=False)
    """The login's password. Write `${NAME}` to take it from the environment."""
    tls: bool = False
    """Connect over TLS. `ca`, `certificate` and port 8883 turn it on too."""
    ca: UserPath | None = None
    """A PEM file of the authority that the broker is checked against. Default: the system's."""
    certificate: UserPath | None = None
    """A client certificate, as a PEM file."""
    key: UserPath | None = None
    """That certificate's private key, as a PEM file."""
    snapshots: bool = False
    """Publish each event's picture."""
    home_assistant: bool = False
    """Publish Home Assistant's discovery messages."""
    discovery_prefix: Topic = "homeassistant"
    """The prefix under which Home Assistant looks for them."""


class Webhook(Section):
    url: str = Field(repr=False)
    """Each event is posted here as JSON. A login in the URL is sent as basic authentication."""
    headers: dict[str, Text] = Field(default_factory=dict, repr=False)
    """Further HTTP headers, such as `Authorization`."""
    timeout: PositiveFloat = 10.0
    """Seconds to wait for an answer."""


class Http(Section):
    port: Port
    """The port to listen on."""
    host: str = Field("127.0.0.1", min_length=1)
    """The address to listen on. There is no login, so `0.0.0.0` shows the cameras to the whole network."""


class Clips(Section):
    before: float = Field(5.0, ge=0, le=60)
    """Seconds of video before each event."""
    after: float = Field(5.0, ge=0, le=60)
    """Seconds of video after it."""


class Collect(Section):
    scores: tuple[Score, Score] = (0.25, 0.6)
    """Keep a frame that has a box with a score between these two."""
    every: NonNegativeFloat = 10.0
    """The least seconds between two frames kept from one camera."""

    @model_validator(mode="after")
    def _check_order(self) -> "Collect":
        if self.scores[0] >= self.scores[1]:
            raise ValueError("`scores` holds no score: give the lower one first")
        return self


class Storage(Section):
    folder: UserPath = Path("runs/watch")
    """Holds the events, snapshots, clips, video and collected frames."""
    # Files have an end, so these caps have a default only with live cameras.
    snapshots_mb: PositiveFloat | None = None
    """The cap on snapshots. At a cap, the oldest file goes. Default: 500 with live cameras."""
    video_mb: PositiveFloat | None = None
    """The cap on annotated video. A file being written can pass it briefly. Default: 2,000 with live cameras."""
    clips_mb: PositiveFloat | None = None
    """The cap on clips. A file being written can pass it briefly. Default: 2,000 with live cameras."""
    logs_mb: PositiveFloat | None = None
    """The cap on `jsonl` and on `events.jsonl`, each. At half of it, the file becomes `NAME.1`. Default: 500 with live
    cameras."""
    queued_events: PositiveInt | None = None
    """The most events that wait for each broker or webhook. Default: 100,000 with live cameras."""
    collected_mb: PositiveFloat = 1000.0
    """The cap on collected frames. At this one, collecting stops and nothing is deleted."""


class Config(ViewSettings):
    cameras: list[Annotated[Camera, shorthand("source")]] = Field(default_factory=list)
    """Each is a source, or a section with the keys below. Sources on the command line replace them, but one that
    is written as here keeps its section."""
    thresholds: bool = False
    """Use the threshold that the bundle stores for each class with one. `score` then holds for the others, unless it
    names the class or is a camera's own."""
    iou: float | None = None
    """The overlap above which NMS drops a box. Default: 0.45."""
    tile: int | None = None
    """Also look at overlapping tiles with this long side in pixels, for small objects."""
    backend: str | None = None
    """The back end to run on. Default: the fastest here."""
    precision: str | None = None
    """`int8`, `fp16` or `fp32`. Default: the fastest within the budget."""
    workers: int | None = Field(None, ge=1, le=64)
    """Frames detected at once. Each worker loads the model and gets a share of the cores. Default: what suits the back
    end, but 1 for a single live camera or for live cameras with `tile`."""
    track: bool = False
    """Number the objects from frame to frame, even with no rule."""
    forget: float = Field(2.0, gt=0, le=30)
    """Seconds for which a moving object may go unseen and keep its track."""
    forget_parked: NonNegativeFloat = 300.0
    """The most such seconds for an object that stood still. Each second that it stood adds three times `forget`."""
    rules: list[Rule] = Field(default_factory=list)
    """What raises an event."""
    counted_zones: Names = Field(default_factory=list)
    """Zones that no rule names, and that are only for the counts sent over MQTT."""
    jsonl: UserPath | None = None
    """A file that gets a record for each detected frame; `-` is standard output."""
    overwrite: bool = False
    """Replace an existing `jsonl` file. Otherwise live cameras append to it, and files alone refuse it."""
    pictures: bool = True
    """`false` stores and sends no picture at all. The preview still shows the live ones."""
    video: bool = False
    """Record annotated video in the storage folder."""
    video_fps: float = Field(15.0, ge=1, le=120)
    """The frame rate of a live camera's annotated video."""
    clips: Annotated[Clips | None, BeforeValidator(switch)] = None
    """Record a clip around each event: `true`, or a section. It needs the `video` extra."""
    collect: Annotated[Collect | None, BeforeValidator(switch)] = None
    """Keep frames that the model is unsure of, as a dataset: `true`, or a section."""
    mqtt: Annotated[Mqtt | None, shorthand("host")] = None
    """Publish events and counts to a broker: its host, or a section."""
    webhook: Annotated[Webhook | None, shorthand("url")] = None
    """Post each event: a URL, or a section."""
    http: Annotated[Http | None, BeforeValidator(host_and_port)] = None
    """Serve the preview, metrics and health: `PORT`, `HOST:PORT`, or a section."""
    storage: Annotated[Storage, shorthand("folder")] = Field(default_factory=Storage)
    """Where files go, and how many are kept: a folder, or a section."""
    dry_run: bool = False
    """List the events, and send and store nothing."""


def load_config(config: ConfigLike, overrides: Mapping[str, Any]) -> Config:
    """A YAML file's or a mapping's settings under `overrides`, with environment variables filled in.

    A dry run checks the config's outputs and then leaves them out. It needs none of their variables to be set.
    """
    if not isinstance(config, str | os.PathLike | Mapping | None):
        raise EdgedetError(f"`config` is of type {type(config).__name__}: give a YAML file's path, or a mapping")
    origin = os.fspath(config) if isinstance(config, str | os.PathLike) else "settings"
    try:
        values = read_yaml(Path(config)) if isinstance(config, str | os.PathLike) else dict(config or {})
        if overrides.get("dry_run", values.get("dry_run")):
            outputs = {key: values.pop(key) for key in _LEFT_OUT_OF_A_DRY_RUN if key in values}
            validate(Config, _expanded(outputs, unset=_ANY_VALUE), origin)
        return validate(Config, _expanded(values | dict(overrides)), origin)
    except OSError as error:
        problem = f"{origin}: {error.strerror}: check the config's path and its permissions"
        raise EdgedetError(redact(problem, secrets_in(origin))) from None
    except EdgedetError as error:
        raise EdgedetError(_without_values(str(error))) from None


def _expanded(value: Any, key: object = None, unset: str | None = None) -> Any:
    """Sources keep their variables for now, so that a camera's default name can leave those parts out."""
    if isinstance(value, dict):
        return {inner_key: _expanded(item, inner_key, unset) for inner_key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, key, unset) for item in value]
    return expand(value, unset) if isinstance(value, str) and key not in ("source", "cameras") else value


def _without_values(message: str) -> str:
    """The YAML parser and the validator quote what they refuse, which may be a password."""
    place, invalid_yaml, problem = message.partition("not valid YAML")
    if problem.startswith(" (expected ',' or"):  # the parser names its tokens, and none of the text
        return f"{message}, and within {{ }} or [ ] put a value that holds ${{NAME}} in quotes"
    if invalid_yaml:
        message = place + invalid_yaml + re.sub(r"""['"].{4,}['"](?=\))""", "…", problem)
    elif "://" in message or re.search(r": (mqtt|webhook|cameras(\.\d+)?(\.source)?:)", message):
        message = message.partition(" (got ")[0]
    return redact(message, secrets_in(message))
