"""The errors that a user can act on."""

from collections.abc import Iterable
from difflib import get_close_matches


class EdgedetError(Exception):
    """Bad input or usage. The message is one line that gives the cause and the remedy."""


class BudgetMissedError(EdgedetError):
    """No model meets the speed or accuracy that was asked for."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> EdgedetError:
    """The error for a name that is not among `known`, suggesting the nearest."""
    choices = list(known)
    nearest = get_close_matches(name, choices, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from {abridged(choices, 20)}"
    return EdgedetError(f"unknown {kind} '{name}': {hint}")


def abridged(names: Iterable[str], most: int = 6) -> str:
    """A comma-separated list, cut short after `most` names."""
    items = list(names)
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def first_line(error: BaseException) -> str:
    """A library's message, cut down to fit inside one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


def install_hint(extra: str) -> str:
    """The command that installs an optional group of dependencies."""
    return f"run `pip install '.[{extra}]'` in the edgedet checkout"
