"""Prints results, as tables or as one JSON document."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import typer

from edgedet.core.figures import number

Document = dict[str, Any]
_PIPE_WIDTH = 240
ACCURACY_COLUMNS = {
    "map": "mAP",
    "map50": "mAP50",
    "map_small": "Small",
    "map_medium": "Medium",
    "map_large": "Large",
    "ar": "AR",
}


def finish(document: Document, as_json: bool, show: Callable[[Document], None], missed: bool = False) -> None:
    """Print a command's result, and exit with 1 if it missed its budget."""
    if as_json:
        print(json.dumps(document, indent=1))
    else:
        show(document)
    if missed:
        raise typer.Exit(1)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], digits: int = 1) -> None:
    """Text is left-aligned and numbers right-aligned. In a pipe, nothing is wrapped or cut."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    rows = list(rows)
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        words = any(isinstance(row[index], str) for row in rows)
        grid.add_column(heading, justify="left" if words else "right", overflow="fold")
    for row in rows:
        grid.add_row(*(_cell_text(cell, digits) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    console.print(grid)
    console.print()


def _cell_text(cell: object, digits: int) -> str:
    if cell is None or isinstance(cell, float):
        return number(cell, digits).text
    return str(cell)


def show_accuracies(by_name: Mapping[str, Document]) -> None:
    rows = [[name, *(accuracy.get(key) for key in ACCURACY_COLUMNS)] for name, accuracy in by_name.items()]
    table(["", *ACCURACY_COLUMNS.values()], rows)
    show_protocol(next(iter(by_name.values())))


def show_protocol(accuracy: Document) -> None:
    print(f"{accuracy['images']} images; protocol: {accuracy['protocol']}; detection cap: {accuracy['detection_cap']}")
    if beyond := accuracy.get("objects_over_cap"):
        print(f"{beyond} objects lie beyond that cap, so even a perfect model would miss them.")


def show_classes(accuracy: Document) -> None:
    present = {name: scores for name, scores in accuracy["classes"].items() if scores["objects"]}
    rows = [[name, scores["objects"], scores["map"], scores["map50"]] for name, scores in present.items()]
    table(["Class", "Objects", "AP", "AP50"], rows)
