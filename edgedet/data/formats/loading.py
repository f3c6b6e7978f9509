"""The table of dataset formats, and the one way to load a dataset, or several as one."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgedet.core.class_names import match_names
from edgedet.core.errors import EdgedetError, abridged, parameter, unknown_name
from edgedet.core.files import exists
from edgedet.data.dataset import Dataset, Problems, Sample
from edgedet.data.formats import coco, visdrone, voc, yolo
from edgedet.data.formats.box_conventions import wrong_convention
from edgedet.data.formats.common import DatasetPath, too_many
from edgedet.data.formats.other_formats import refuse_other_formats, unnamed_labels
from edgedet.data.formats.two_formats import first_difference
from edgedet.data.frames import refuse_archive
from edgedet.data.naming import UNSPLIT, plain_split
from edgedet.data.splits import kept_apart, with_validation

logger = logging.getLogger(__name__)

# In the order in which they are tried. Each reader gives None for a path that is not in its format.
READERS: dict[str, Callable[[DatasetPath], Dataset | None]] = {
    "yolo": yolo.read,
    "visdrone": visdrone.read,
    "voc": voc.read,
    "coco": coco.read,
    "yolo folder": yolo.read_folder,
    "nested coco": coco.read_nested,
}
# By reader, the later ones whose labels may lie in the same folder. A data.yaml has none, as it says which are meant.
_RIVALS = {"visdrone": ("coco", "yolo folder"), "voc": ("coco", "yolo folder"), "coco": ("yolo folder",)}


class NoLabelsError(EdgedetError):
    """The path is in none of the formats."""


def load_dataset(
    paths: Path | Sequence[Path], classes: Sequence[str] | None = None, class_map: Mapping[str, str] | None = None
) -> Dataset:
    """Read a dataset in any known format, or several as one.

    `class_map` renames classes, and merges those that get one name. Then only `classes` are kept, if they are given.
    """
    dataset = read_despite_errors(paths, class_map)
    problems = dataset.problems
    if errors := [problem.message for problem in problems if problem.severity == "error"]:
        more = f". `edgedet data check` lists all {len(errors)} errors" if len(errors) > 1 else ""
        raise EdgedetError(errors[0] + more)
    if problems:
        more = f". `edgedet data check` lists all {len(problems)} warnings" if len(problems) > 1 else ""
        dataset.notes.append(problems[0].message + more)
    return dataset.with_classes(classes) if classes else dataset


def read_despite_errors(paths: Path | Sequence[Path], class_map: Mapping[str, str] | None = None) -> Dataset:
    """All of a dataset that can be read, with every problem that was met."""
    paths = [paths] if isinstance(paths, Path) else list(paths)
    if not paths:
        raise EdgedetError(f"{parameter('data')} names no dataset: give one")
    datasets = _renamed([_read(path) for path in paths], class_map or {})
    if len(datasets) == 1:
        return with_validation(kept_apart(datasets[0]))
    return _merged(datasets)


def _read(path: Path) -> Dataset:
    if not exists(path):
        raise EdgedetError(f"dataset {path} does not exist: check the path")
    refuse_archive(path)
    source = DatasetPath(path)
    for name, read in READERS.items():
        if dataset := read(source):
            _check_labels(dataset)
            for rival in _RIVALS.get(name, ()):
                _check_against(READERS[rival], source, dataset)
            return dataset
    refuse_other_formats(source)
    if label_file := unnamed_labels(source):
        logger.warning(f"{label_file} holds labels, which are not read without a data.yaml or a classes.txt")
    raise NoLabelsError(
        f"{path} is not a dataset: give a YOLO data.yaml, a COCO JSON file, a Pascal VOC or VisDrone folder, "
        "or a folder of YOLO labels with a classes.txt"
    )


def _check_against(read_rival: Callable[[DatasetPath], Dataset | None], source: DatasetPath, dataset: Dataset) -> None:
    """It is an error if the folder also has labels in a rival format, and they say something else."""
    rival = None
    with suppress(EdgedetError):  # files that make no dataset are no rival
        rival = read_rival(source) if source.path.is_dir() else None
    if rival and (difference := first_difference(dataset, rival)):
        sample, counterpart = difference
        dataset.problems.error(
            source.path,
            None,
            f"{sample.path.name} has different boxes in {sample.label_file} and in {counterpart.label_file}: "
            "remove the labels of the format that is out of date, or give the right one's data.yaml or JSON file",
        )


def _check_labels(dataset: Dataset) -> None:
    samples = dataset.samples
    if not samples and not any(problem.severity == "error" for problem in dataset.problems):
        raise EdgedetError(f"{dataset.path} has no images: {'; '.join(dataset.notes) or 'check the paths inside it'}")
    if repeated := [name for name, count in Counter(dataset.class_names).items() if count > 1]:
        raise EdgedetError(f"{dataset.path} names two classes '{repeated[0]}': give each its own name")
    parts = {"boxes": samples} | {f"{name} boxes": split for name, split in dataset.splits.items()}
    for name, part in parts.items():
        if fault := wrong_convention(name, part, dataset.format) or _misplaced_boxes(name, part):
            dataset.problems.error(dataset.path, None, fault)
            break
    dropped = sum(sample.dropped for sample in samples)
    clipped = sum(sample.clipped for sample in samples)
    total = dropped + sum(len(sample.xyxy) for sample in samples)
    if dropped:
        dataset.notes.append(f"{dropped} of {total} boxes are empty or outside their image; they were dropped")
    if clipped:
        dataset.notes.append(f"{clipped} of {total} boxes lie partly outside their image; they were clipped")


def _misplaced_boxes(name: str, samples: Sequence[Sample]) -> str | None:
    dropped = sum(sample.dropped for sample in samples)
    kept = sum(len(sample.xyxy) for sample in samples)
    if too_many(dropped, dropped + kept):
        example = next(sample.path.name for sample in samples if sample.dropped)
        return (
            f"{dropped} of {dropped + kept} {name} are empty or outside their image, as in {example}: "
            "check that the labels belong to these images"
        )
    if kept and all((sample.xyxy <= 2).all() for sample in samples):
        return f"all {name} lie in the image's first two pixels: multiply fractions by the image's size"
    return None


def _renamed(datasets: list[Dataset], class_map: Mapping[str, str]) -> list[Dataset]:
    if not class_map:
        return datasets
    renamed, unused = [], dict(class_map)
    for dataset in datasets:
        matches = match_names(dataset.class_names, list(class_map))
        new_names = {name: class_map[matches[name]] if name in matches else name for name in dataset.class_names}
        # `van=Car` adds vans to an existing `car`, under its spelling.
        spellings = match_names(list(class_map.values()), [name for name in new_names if name not in matches])
        new_names = {old: spellings.get(new, new) if old in matches else new for old, new in new_names.items()}
        renamed.append(dataset.relabelled(new_names, list(dict.fromkeys(new_names.values()))))
        unused = {old: new for old, new in unused.items() if old not in matches.values()}
    if unused:
        known = dict.fromkeys(name for dataset in datasets for name in dataset.class_names)
        raise unknown_name(f"class in {parameter('class_map')}", next(iter(unused)), known)
    return renamed


def _merged(datasets: Sequence[Dataset]) -> Dataset:
    """One dataset with the classes of all, matched by name, and each split made of theirs.

    Each dataset keeps the validation images that it has by itself, so a model can later be scored on any one of them.
    """
    class_names: list[str] = []
    spellings = []
    for dataset in datasets:
        matches = match_names(dataset.class_names, class_names)
        class_names += [name for name in dataset.class_names if name not in matches]
        spellings.append({name: matches.get(name, name) for name in dataset.class_names})

    datasets = [kept_apart(_split_by_own_name(dataset)) for dataset in datasets]
    if not any("val" in dataset.splits and "train" not in dataset.splits for dataset in datasets):
        datasets = [with_validation(dataset) for dataset in datasets]

    merged = Dataset(
        path=datasets[0].path,
        format="+".join(dict.fromkeys(dataset.format for dataset in datasets)),
        class_names=class_names,
        problems=Problems(problem for dataset in datasets for problem in dataset.problems),
        added_paths=tuple(dataset.path for dataset in datasets[1:]),
    )
    for dataset, new_names in zip(datasets, spellings, strict=True):
        for split, samples in dataset.relabelled(new_names, class_names).splits.items():
            merged.splits.setdefault(split, []).extend(samples)
        merged.notes.extend(f"{dataset.path}: {note}" for note in dataset.notes)
        if lacking := [name for name in class_names if name not in new_names.values()]:
            merged.notes.append(
                f"{dataset.path} has no class {abridged(lacking)}, so any such object in it counts as background"
            )
    return kept_apart(merged, may_redefine=False)


def _split_by_own_name(dataset: Dataset) -> Dataset:
    """Among several datasets, a folder called `test` is that split, though by itself it would be all that there is."""
    if UNSPLIT not in dataset.splits or len(dataset.splits) > 1 or not dataset.path.is_dir():
        return dataset
    return replace(dataset, splits={plain_split(dataset.path.resolve().name): dataset.splits[UNSPLIT]})
