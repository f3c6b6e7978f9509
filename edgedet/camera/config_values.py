"""The kinds of value in `watch`'s config, and what a user is told who writes one wrongly."""

import os
import re
from collections.abc import Mapping
from itertools import pairwise
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from edgedet.core.schema import Schema

Points = list[tuple[float, float]]  # fractions of the upright frame's width and height

OTHER_CLASSES = "default"  # in a setting by class, the key for the classes that it does not name
_SWITCHES = ("clips", "collect")  # sections for which `true` and `false` may stand
_NOT_A_SWITCH = "this is no switch, and YAML reads yes, no, on and off as true or false too"
_TRIANGLE = "[[0, 0], [0.5, 0], [0.5, 0.5]]"
# How to write each key that is a list or a mapping.
_EXAMPLES = {
    "areas": f"[{_TRIANGLE}]",
    "blur": f"{{classes: [face], areas: [{_TRIANGLE}]}}",
    "cameras": "[{name: gate, source: gate.mp4}]",
    "classes": "[car, truck]",
    "clips": "{before: 5, after: 5}",
    "collect": "{scores: [0.25, 0.6], every: 10}",
    "counted_zones": "[pump]",
    "headers": "{X-Site: north}",
    "http": "8080",
    "lines": "{gate: [[0.1, 0.6], [0.9, 0.6]]}",
    "masks": f"[{_TRIANGLE}]",
    "max_size": "{default: 300, bus: 900}",
    "min_size": "{default: 20, drone: 6}",
    "mqtt": "{host: broker.example, port: 1883}",
    "rules": "[{name: arrival, classes: [car]}]",
    "score": "0.4",
    "scores": "[0.25, 0.6]",
    "size": "[1280, 720]",
    "storage": "{folder: runs/watch}",
    "webhook": "{url: https://HOST, timeout: 10}",
    "without": "[helmet]",
    "zones": f"{{pump: {_TRIANGLE}}}",
}
# For the other keys, by the first word of Pydantic's name for the error.
_SINGLE_VALUES = {
    "bool": "give true or false",
    "float": "give one number, with no unit",
    "int": "give one whole number, with no unit",
    "path": "give one path",
    "string": "give one piece of text, in quotes if it looks like a number",
}
_SHAPE_ERRORS = (*_SINGLE_VALUES, "dict", "list", "tuple", "model", "too", "missing", "invalid")


class Section(Schema):
    """A part of the config. A value of the wrong shape is answered with an example of the right one."""

    @model_validator(mode="before")
    @classmethod
    def _name_a_missing_key(cls, values: Any) -> Any:
        """Where there is an unknown key, that is probably the missing one misspelt, and is reported first."""
        if isinstance(values, Mapping) and values.keys() <= cls.model_fields.keys():
            for key, field in cls.model_fields.items():
                if field.is_required() and key not in values:
                    raise ValueError(f"`{key}` is missing: add it")
        return values

    @model_validator(mode="before")
    @classmethod
    def _refuse_loose_words(cls, values: Any) -> Any:
        """YAML takes `{password:abc}`, or the rest of a password after a comma, for a key. It must not be quoted."""
        holds_secrets = any(not field.repr for field in cls.model_fields.values())
        pairs = values.items() if isinstance(values, Mapping) else ()
        if holds_secrets and any(value is None and key not in cls.model_fields for key, value in pairs):
            raise ValueError(
                "something here is not `key: value`: put a space after each key's colon, "
                "and quotes round a value that holds a comma"
            )
        return values

    @field_validator("*", mode="wrap")
    @classmethod
    def _explain_a_wrong_shape(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        key = str(info.field_name)
        example = f"write it as in `{key}: {_EXAMPLES[key]}`" if key in _EXAMPLES else None
        annotation = cls.model_fields[key].annotation
        is_switch = key in _SWITCHES or bool in (annotation, *get_args(annotation))
        if _holds_a_boolean(value) and not is_switch:  # Pydantic would take it for the number 0 or 1
            raise ValueError(f"{_NOT_A_SWITCH}: {example or 'give a number, or text in quotes'}")
        try:
            return validate(value)
        except ValidationError as error:
            problems = [problem["type"] for problem in error.errors() if problem["type"] != "string_too_short"]
            kinds = [kind for problem in problems if (kind := problem.partition("_")[0]) in _SHAPE_ERRORS]
            if not kinds or "extra_forbidden" in problems:
                raise
        raise ValueError(example or _SINGLE_VALUES[kinds[0]])


def _holds_a_boolean(value: Any) -> bool:
    """It does not look into a mapping, which may be a section with switches of its own."""
    return any(map(_holds_a_boolean, value)) if isinstance(value, list | tuple) else isinstance(value, bool)


def _refuse_booleans(value: Any) -> Any:
    if _holds_a_boolean(value):
        raise ValueError(f"{_NOT_A_SWITCH}: give a number")
    return value


def _check_fractions(points: Points) -> Points:
    if not all(0 <= value <= 1 for point in points for value in point):
        raise ValueError("corners are fractions of the frame, from 0 to 1: divide pixels by its width and height")
    return points


def _check_polygon(corners: Points) -> Points:
    """An outline that crosses itself leaves out a part of what its corners span, unwatched or unblurred."""
    windings = _winding_numbers(corners)
    if not windings:
        raise ValueError("these corners enclose nothing: give three or more that are not in a line")
    if windings not in ({1}, {-1}):
        raise ValueError(
            "this outline crosses itself: list the corners in the order in which you would walk round it, "
            "such as top left, top right, bottom right, bottom left"
        )
    return corners


def _winding_numbers(corners: Points) -> set[int]:
    """How many times the outline goes round each part of its inside, with a sign for the direction.

    The corners' heights cut the picture into bands, in which edges can only cross. Each is read near its two borders.
    """
    edges = list(pairwise([*corners, corners[0]]))
    windings = set()
    for top, bottom in pairwise(sorted({y for _, y in corners})):
        for y in (0.999 * top + 0.001 * bottom, 0.001 * top + 0.999 * bottom):
            crossings = sorted(
                (x1 + (x2 - x1) * (y - y1) / (y2 - y1), 1 if y2 > y1 else -1)
                for (x1, y1), (x2, y2) in edges
                if (y1 <= y) != (y2 <= y)
            )
            winding = 0
            for (left, direction), (right, _) in pairwise(crossings):
                winding += direction
                if winding and right - left > 1e-9:
                    windings.add(winding)
    return windings


def _check_line(ends: Points) -> Points:
    if len(ends) != 2 or ends[0] == ends[1]:
        raise ValueError("a line has two different ends: write [[x, y], [x, y]]")
    if any(start == end and start in (0, 1) for start, end in zip(*ends, strict=True)):
        raise ValueError("nothing can cross a line that lies on the frame's edge: move it into the picture")
    return ends


def _check_score(score: float) -> float:
    if not 0 <= score <= 1:
        raise ValueError("give a value from 0 to 1")
    return score


def _check_pixels(length: float) -> float:
    if 0 < length <= 1:
        raise ValueError("this is in pixels, not a fraction of the frame: multiply it by the frame's width")
    return length


def _check_text(value: Any) -> Any:
    """YAML reads 0123 as 83, so a number cannot be turned back into what was written."""
    if isinstance(value, int | float):
        raise ValueError("this is text: put it in quotes")
    return value


def _by_class(value: Any) -> Any:
    """Lets one number stand for all classes. It is text if it comes from a variable."""
    return {OTHER_CLASSES: value} if isinstance(value, Real | str) else value


def _matching(pattern: str, remedy: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(remedy)
        return text

    return AfterValidator(check)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_source(value: Any) -> Any:
    return str(value) if isinstance(value, int | os.PathLike) else value


def _expand_user(path: Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (`Path.expanduser` would raise on a name such as ~old)


def shorthand(key: str) -> BeforeValidator:
    """Lets one value stand for a section that has only that key."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str | int | os.PathLike) else value)


def switch(value: Any) -> Any:
    """Lets `true` stand for a section with its defaults, and `false` for none."""
    if isinstance(value, bool):
        return {} if value else None
    return value


def host_and_port(value: Any) -> Any:
    """Lets `PORT` or `HOST:PORT` stand for a section with those keys. An IPv6 host is in brackets."""
    if not isinstance(value, str | int):
        return value
    host, _, port = str(value).rpartition(":")
    return {"host": host.strip("[]"), "port": port} if host else {"port": port}


_NO_BOOLEANS = BeforeValidator(_refuse_booleans)
_Fractions = Annotated[Points, _NO_BOOLEANS, AfterValidator(_check_fractions)]
_Pixels = Annotated[NonNegativeFloat, _NO_BOOLEANS, AfterValidator(_check_pixels)]
Polygon = Annotated[_Fractions, AfterValidator(_check_polygon)]
Line = Annotated[_Fractions, AfterValidator(_check_line)]
Score = Annotated[float, _NO_BOOLEANS, AfterValidator(_check_score)]
ScoreByClass = Annotated[dict[str, Score], BeforeValidator(_by_class)]
PixelsByClass = Annotated[dict[str, _Pixels], BeforeValidator(_by_class)]
Names = Annotated[list[str], BeforeValidator(_as_list)]
Port = Annotated[int, Field(ge=1, le=65535, strict=False)]
SourceText = Annotated[str, BeforeValidator(_as_source)]
Text = Annotated[str, BeforeValidator(_check_text)]
UserPath = Annotated[Path, AfterValidator(_expand_user)]
Host = Annotated[
    str,
    _matching(r"[\w.-]+|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:]*", "give the name alone, and `port` and the login apart"),
]
Topic = Annotated[str, _matching(r"[^+#]+", "give a prefix with no wildcard (+ or #)")]
