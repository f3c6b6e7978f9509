"""Keeps a dataset's splits apart, and holds out seeded ones.

A seeded split depends on the images' names and on which of them are near twins, so it survives moving the dataset.
"""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from edgedet.core.errors import EdgedetError
from edgedet.core.files import from_system
from edgedet.data.dataset import SPLITS, Dataset, Sample
from edgedet.data.naming import UNSPLIT
from edgedet.data.twins import twin_groups

VALIDATION_SHARE = 0.2
TUNING_SHARE = 0.1
IMPORTED_TUNING_SHARE = 0.5  # a model that is not being trained needs the rest only for calibration
MOST_TUNING_IMAGES = 500

_HELD_OUT = {"val": "validation", "test": "test"}


class _FileIdentity(NamedTuple):
    """Where an image's file is, whichever path led to it."""

    place: str  # with links to folders followed
    target: str  # with a link to a file followed too


def shuffled(samples: Sequence[Sample], purpose: str) -> list[Sample]:
    """The samples in a seeded order, which is another for each `purpose`."""
    return sorted(samples, key=lambda sample: _seeded_rank(sample.path.name, purpose))


def _seeded_rank(name: str, purpose: str) -> bytes:
    return hashlib.sha1(f"{purpose}/{from_system(name)!a}".encode()).digest()


def hold_out(
    samples: Sequence[Sample], share: float, purpose: str, most: int | None = None
) -> tuple[list[Sample], list[Sample]]:
    """The samples that remain, and those held out. Both keep their order, and near twins stay together."""

    root = _common_folder(samples)

    def rank(group: list[Sample]) -> bytes:
        first = min(sample.path for sample in group)
        if len(group) == 1:
            return _seeded_rank(first.name, purpose)
        # Clips are often folders whose frames have the same names. The root's own name may change in a move.
        folder = first.parent.absolute()
        return _seeded_rank(f"{'' if folder == root else folder.name}/{first.name}", purpose)

    wanted = min(max(1, round(share * len(samples))), most or len(samples))
    groups = sorted(twin_groups(samples), key=rank)
    if len(groups) == 1:
        groups = [[sample] for sample in shuffled(samples, purpose)]
    held: set[Sample] = set()
    too_large = []
    for group in groups:
        if len(held) + len(group) <= wanted:
            held.update(group)
        else:
            too_large.append(group)
    far_too_few = 2 * len(held) <= wanted
    if not held or (far_too_few and len(too_large) > 1):
        smallest = min(too_large, key=len)
        held.update(smallest)
    return [sample for sample in samples if sample not in held], [sample for sample in samples if sample in held]


def _common_folder(samples: Sequence[Sample]) -> Path:
    """The innermost folder that holds all the images and their label files."""
    folders = {file.parent for sample in samples for file in (sample.path, sample.label_file) if file}
    return Path(os.path.commonpath([folder.absolute() for folder in folders]))


def tuning_split(train: Sequence[Sample], imported: bool = False) -> tuple[list[Sample], list[Sample]]:
    """The images to fit or calibrate on, and those on which early stopping, pruning and INT8 are judged."""
    if len(train) < 2:
        raise EdgedetError("the dataset has one training image: add more")
    share = IMPORTED_TUNING_SHARE if imported else TUNING_SHARE
    return hold_out(train, share, purpose="tuning", most=MOST_TUNING_IMAGES)


def with_validation(dataset: Dataset) -> Dataset:
    """The dataset with a seeded validation split, if it has training images and no such split of its own."""
    if "val" in dataset.splits or "train" not in dataset.splits:
        return dataset
    train, val = hold_out(dataset.splits["train"], VALIDATION_SHARE, purpose="validation")
    dataset.notes.append(f"no separate validation split: a seeded {VALIDATION_SHARE:.0%} was set aside")
    return _with_splits(dataset, dataset.splits | {"train": train, "val": val})


def kept_apart(dataset: Dataset, may_redefine: bool = True) -> Dataset:
    """The dataset with each image once in a split, and no validation or test image in training.

    Images of no split are for training. A held-out split that holds every training image, as in a `data.yaml` that
    gives one folder for both, is no such split: with `may_redefine` it keeps only its other images.
    """
    splits = dict(dataset.splits)
    splits["train"] = splits.get("train", []) + splits.pop(UNSPLIT, [])
    identities = _file_identities(dataset.samples)
    splits = _without_repeats(splits, identities, dataset)
    training_files = {identities[sample].target for sample in splits["train"]}
    for name, long_name in _HELD_OUT.items():
        held_files = {identities[sample].target for sample in splits.get(name, [])}
        if may_redefine and training_files and training_files <= held_files:
            splits[name] = [sample for sample in splits[name] if identities[sample].target not in training_files]
            dataset.notes.append(
                f"every training image was also listed for {long_name}; none of them counts as a {long_name} image"
            )
        elif leaked := {sample for sample in splits["train"] if identities[sample].target in held_files}:
            splits["train"] = [sample for sample in splits["train"] if sample not in leaked]
            dataset.notes.append(
                f"{len(leaked)} {long_name} images were also listed for training; they are left out of it"
            )
    return _with_splits(dataset, splits)


def _with_splits(dataset: Dataset, splits: dict[str, list[Sample]]) -> Dataset:
    return replace(dataset, splits={name: splits[name] for name in SPLITS if splits.get(name)})


def _file_identities(samples: Sequence[Sample]) -> dict[Sample, _FileIdentity]:
    real_folder = cache(os.path.realpath)
    identities = {}
    for sample in samples:
        folder, _, name = str(sample.path).rpartition(os.sep)
        place = f"{real_folder(folder)}{os.sep}{name}"
        identities[sample] = _FileIdentity(place, os.path.realpath(place) if sample.path.is_symlink() else place)
    return identities


def _without_repeats(
    splits: dict[str, list[Sample]], identities: dict[Sample, _FileIdentity], dataset: Dataset
) -> dict[str, list[Sample]]:
    """An image may be listed twice, but not with two sets of labels: one of them would be another image's."""
    first_listed: dict[str, Sample] = {}
    distinct = {}
    for name, samples in splits.items():
        by_place: dict[str, Sample] = {}
        for sample in samples:
            place = identities[sample].place
            by_place.setdefault(place, sample)
            earlier = first_listed.setdefault(place, sample)
            if earlier is not sample and _labels(earlier) != _labels(sample):
                files = " and ".join(dict.fromkeys(str(one.label_file or "no file") for one in (earlier, sample)))
                dataset.problems.error(
                    sample.path, None, f"it has two different sets of labels, from {files}: keep only one"
                )
        distinct[name] = list(by_place.values())
        if repeats := len(samples) - len(by_place):
            dataset.notes.append(f"{repeats} {name} images were listed more than once; each counts once")
    return distinct


def _labels(sample: Sample) -> list[tuple[int, list[float]]]:
    return sorted(zip(sample.class_ids.tolist(), sample.xyxy.round().tolist(), strict=True))
