"""Finds and merges the YAML settings: recipes, calibration profiles and devices."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import yaml

from edgedet.core.errors import EdgedetError, unknown_name
from edgedet.core.files import read_text

Kind = Literal["recipes", "calibration", "devices"]
_NOUNS = {"recipes": "recipe", "calibration": "calibration profile", "devices": "target"}
_PACKAGE = Path(__file__).parents[1]


def builtin(kind: Kind) -> dict[str, Path]:
    """The shipped files by name. A wheel keeps them inside the package, a checkout beside it."""
    root = _PACKAGE / "builtin" if (_PACKAGE / "builtin").is_dir() else _PACKAGE.parent
    return dict(sorted((path.stem, path) for path in (root / kind).glob("*.yaml")))


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        problem = getattr(error, "problem", "unreadable characters")
        raise EdgedetError(f"{path}{line}: not valid YAML ({problem}): correct the file") from None
    if not isinstance(values, dict):
        raise EdgedetError(f"{path} must hold `key: value` lines")
    return values


def read_settings(kind: Kind, name: str, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """A built-in name's or a file's values, on top of its `base` and under `key.path=value` overrides."""
    path = _locate(kind, name, Path())
    values = _with_base(kind, path, ()) | {"name": path.stem}
    for override in overrides:
        values = merged(values, _parse_override(override))
    return values


def _locate(kind: Kind, name: str, folder: Path) -> Path:
    if Path(name).suffix.lower() in (".yaml", ".yml"):
        if not (folder / name).is_file():
            raise EdgedetError(f"{_NOUNS[kind]} file {folder / name} does not exist: check the path")
        return folder / name
    shipped = builtin(kind)
    if name not in shipped:
        raise unknown_name(_NOUNS[kind], name, shipped)
    return shipped[name]


def _with_base(kind: Kind, path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children:
        raise EdgedetError(f"{path} is its own base: remove the loop of `base` keys")
    values = read_yaml(path)
    if "base" not in values:
        return values
    base = _locate(kind, str(values.pop("base")), path.parent)
    return merged(_with_base(kind, base, (*children, path.resolve())), values)


def merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def _parse_override(text: str) -> dict[str, Any]:
    key, equals, literal = text.partition("=")
    problem = EdgedetError(f"--set {text}: expected key=value, such as train.epochs=50")
    if not (key and equals):
        raise problem
    try:
        value = yaml.safe_load(literal)
    except yaml.YAMLError:
        raise problem from None
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return value
