"""Matches class names between a dataset, a model and what a user types, whatever their letter case."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from edgedet.core.errors import EdgedetError, unknown_name


def tidy_name(name: str) -> str:
    """A name without the differences that cannot be seen, which would split one class into two."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\0", "").split())


def match_names(names: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """For each of `names` that is among `known`, its spelling there.

    Letter case is ignored unless either list relies on it, as one of printed characters does with `a` and `A`.
    """
    ours, theirs = _by_folded_case(names), _by_folded_case(known)
    matches = {}
    for name in names:
        folded = tidy_name(name).casefold()
        if name in theirs[folded]:
            matches[name] = name
        elif len(ours[folded]) == len(theirs[folded]) == 1:
            (matches[name],) = theirs[folded]
    return matches


def known_spellings(names: Sequence[str], known: Sequence[str], kind: str) -> list[str]:
    """`names` as `known` spells them. One that is not there is refused as an unknown `kind`.

    So is an id, since a model and a dataset may number their classes differently.
    """
    matches = match_names(names, known)
    name_of_id = {str(class_id): name for class_id, name in enumerate(known)}
    for name in names:
        if name in matches:
            continue
        if name in name_of_id:
            raise EdgedetError(f"unknown {kind} '{name}': for the class with that id, give '{name_of_id[name]}'")
        raise unknown_name(kind, name, known)
    return [matches[name] for name in names]


def _by_folded_case(names: Sequence[str]) -> dict[str, set[str]]:
    spellings = defaultdict(set)
    for name in names:
        spellings[tidy_name(name).casefold()].add(name)
    return spellings
