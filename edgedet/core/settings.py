"""Finds and merges the YAML settings: recipes, calibration profiles and devices."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import yaml

from edgedet.core.errors import EdgedetError, first_line, parameter, unknown_name
from edgedet.core.files import MIB, LineError, is_file, read_text

Kind = Literal["recipes", "calibration", "devices"]
_NOUNS = {"recipes": "recipe", "calibration": "calibration profile", "devices": "target"}
_PACKAGE = Path(__file__).parents[1]
_LARGEST_YAML = 4 * MIB
_MOST_VALUES = 1_000_000
_YAML_ERRORS = yaml.YAMLError, RecursionError, ValueError


def builtin(kind: Kind) -> dict[str, Path]:
    """The shipped files by name. A wheel keeps them inside the package, a checkout beside it."""
    root = _PACKAGE / "builtin" if (_PACKAGE / "builtin").is_dir() else _PACKAGE.parent
    return dict(sorted((path.stem, path) for path in (root / kind).glob("*.yaml")))


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and aliases that multiply a small file into a vast one."""

    def construct_document(self, node: yaml.Node) -> Any:
        if _count_values(node, {}) > _MOST_VALUES:
            raise yaml.MarkedYAMLError(problem=f"its aliases expand past the limit of {_MOST_VALUES:,} values")
        return super().construct_document(node)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return node


class _TextLoader(_Loader):
    """Leaves `no`, `007` and `1.10` as they are written."""


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def _count_values(node: yaml.Node, counted: dict[yaml.Node, int]) -> int:
    if isinstance(node, yaml.CollectionNode) and node not in counted:
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        counted[node] = 1 + sum(_count_values(child, counted) for child in children)
    return counted.get(node, 1)


def read_yaml(path: Path, as_text: bool = False) -> dict[str, Any]:
    """With `as_text`, every single value is a string or None."""
    try:
        values = yaml.load(read_text(path, _LARGEST_YAML), _TextLoader if as_text else _Loader)
    except _YAML_ERRORS as error:
        mark = getattr(error, "problem_mark", None)
        problem = "it nests too deeply" if isinstance(error, RecursionError) else getattr(error, "problem", None)
        raise LineError(
            path, mark and mark.line + 1, f"not valid YAML ({problem or first_line(error)}): correct the file"
        ) from None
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
        if not is_file(folder / name):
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
    problem = EdgedetError(f"{parameter('overrides', text)}: expected key=value, such as train.epochs=50")
    if not (key and equals):
        raise problem
    try:
        value = yaml.load(literal, _Loader)
    except _YAML_ERRORS:
        raise problem from None
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return value
