"""Measures what pruning costs in accuracy, against the dense model and against a smaller input alone.

A cell is one model on one split of one dataset. Every finished step is kept, so a run that is repeated resumes.

prune     Trains a source model, and gives it the same further epochs as it is, pruned to each speed-up, and at the
          largest input that reaches each speed-up alone. All are exported to INT8 for the default back end, scored
          and raced.
evidence  How well the differences on validation between the models of `prune` are predicted by the tuning split, and
          by the views of training images that pruning judges on.
headline  Races the pruned yolo11n for hard hats against Ultralytics' INT8 export of the dense one that it trained in
          `yolo11_targets.py peer`.
build     Runs `edgedet build` with its default search, on each dataset's first split.
table     Prints the finished cells of `prune`, as means over the splits.
"""

import argparse
import json
import statistics
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from pathlib import Path

import numpy as np
from common import DATA, WORK, peer, peer_accuracy, race, ratio, side
from training_speed import two_class_copy

from edgedet.core.bundle import Bundle
from edgedet.core.recipe import DEFAULT_MAX_DROP, PruneSpec
from edgedet.core.target import THIS_MACHINE, load_target
from edgedet.data.formats.loading import load_dataset
from edgedet.data.input_size import fitted_size
from edgedet.data.splits import VALIDATION_SHARE, hold_out, tuning_split
from edgedet.export.bundling import ExportOptions
from edgedet.export.quantization.profile import load_calibration_profile
from edgedet.metrics.scoring import score
from edgedet.metrics.views import Views, judging_images
from edgedet.models.checkpoint import read_checkpoint
from edgedet.models.torch_backend import choose_device
from edgedet.pruning import timing
from edgedet.pruning.goal import Goal
from edgedet.pruning.search import Search
from edgedet.training.loop import BEST
from edgedet.workflows.build import BuildJob, build
from edgedet.workflows.compression import train_on
from edgedet.workflows.export import export
from edgedet.workflows.prune import SMALLER_INPUT, PruneJob, prune
from edgedet.workflows.shared.exporting import ExportShape, quick_pipeline
from edgedet.workflows.shared.inputs import open_recipe
from edgedet.workflows.train import train


@dataclass(frozen=True)
class Setting:
    imgsz: int
    epochs: tuple[int, int]  # of the source model, and then of every model that comes from it
    splits: int = 1
    classes: tuple[str, ...] | None = None


DATASETS = {
    "hardhat": Setting(imgsz=416, epochs=(12, 12), classes=("head", "helmet")),
    "road-signs": Setting(imgsz=320, epochs=(20, 8), splits=3),
    "sky": Setting(imgsz=416, epochs=(8, 4)),
}
MODELS = ("yolov5n", "yolo11n")
TARGET = timing.only_runtime(load_target(THIS_MACHINE), "compiled")
RACES = 5
PEER_SCRIPT = "ultralytics_side.py"


@dataclass(frozen=True)
class Cell:
    model: str
    data: str
    split: int
    work: Path

    @property
    def folder(self):
        return self.work / f"{self.model}-{self.data}-{self.split}"

    @cached_property
    def dataset(self):
        """Split 0 is the one that edgedet makes itself."""
        classes = DATASETS[self.data].classes
        dataset = load_dataset(DATA / self.data, classes and list(classes))
        if not self.split:
            return dataset
        training, validation = hold_out(dataset.samples, VALIDATION_SHARE, purpose=f"validation {self.split}")
        return replace(dataset, splits={"train": training, "val": validation})

    @property
    def recipe(self):
        setting, weights = DATASETS[self.data], str(DATA / "weights" / f"{self.model}.pt")
        return open_recipe(self.model, weights=weights, epochs=setting.epochs[0], imgsz=setting.imgsz)

    def read(self, name):
        path = self.folder / f"{name}.json"
        return json.loads(path.read_text()) if path.is_file() else {}

    def write(self, name, values):
        (self.folder / f"{name}.json").write_text(json.dumps(values, indent=1))

    def bundle(self, name):
        return self.folder / f"{name}-bundle"


def run_prune(cell, options):
    _, epochs = DATASETS[cell.data].epochs
    trained = train(cell.recipe, cell.dataset, cell.folder / "source")
    source = read_checkpoint(trained.checkpoint)
    record(cell, "dense", train_on(source, cell.dataset, epochs, cell.folder / "dense").checkpoint)

    goals = [Goal(PruneSpec(speedup=speedup, epochs=epochs), TARGET) for speedup in options.speedups]
    with closing(Search(source, goals[0], cell.dataset.split("train"), choose_device(None))) as search:
        for goal in goals:
            name = f"pruned-{goal.spec.speedup:g}"
            pruned = prune(PruneJob(trained.checkpoint, cell.dataset, goal, cell.folder / name, search=search))
            is_cut = pruned.candidates[0].is_cut
            rival = f"{name}-input-alone" if is_cut else name
            record(cell, name, pruned.checkpoint, is_cut=is_cut, rival=rival)
            smaller_input = cell.folder / name / SMALLER_INPUT / BEST
            if is_cut and smaller_input.is_file():
                record(cell, rival, smaller_input)

    models = cell.read("models")
    if cell.read("ms").keys() != models.keys():
        cell.write("ms", race_times(cell, list(models)))


def race_times(cell, names):
    """Milliseconds by model. Their ratios move by about 3% from one process to the next, so these are medians."""
    bundles, frames = [Bundle.open(cell.bundle(name)) for name in names], cell.dataset.split("val")
    times = np.array([[each.total.p50 for each in timing.race(bundles, frames, 0.5)] for _ in range(RACES)])
    dense = times[:, [names.index("dense")]]
    return dict(zip(names, (np.median(times / dense, axis=0) * np.median(dense)).tolist(), strict=True))


def record(cell, name, checkpoint, **details):
    """Export a model and note its scores, unless that is done."""
    models = cell.read("models")
    if name in models:
        return
    options = ExportOptions([TARGET], load_calibration_profile("default"), DEFAULT_MAX_DROP, precision="int8")
    exported = export(
        checkpoint, cell.dataset, shape=ExportShape(), options=options, out=cell.bundle(name), overwrite=True
    )
    int8, in_float = exported.validation["compiled-int8"], exported.validation["float graph"]
    figures = {"imgsz": exported.input.width, "map": int8.map, "map50": int8.map50, "float": in_float.map}
    figures["checkpoint"] = checkpoint.relative_to(cell.folder).as_posix()
    cell.write("models", models | {name: figures | details})


def print_table(cells):
    rows = defaultdict(list)
    for cell in cells:
        models, ms = cell.read("models"), cell.read("ms")
        for name in (name for name in ms if not name.endswith("input-alone")):
            model = models[name]
            row = {"ms": ms[name], "speed-up": ms["dense"] / ms[name], "mAP": model["map"], "mAP50": model["map50"]}
            row["change"] = model["map"] - models["dense"]["map"]
            if (rival := model.get("rival")) in ms:
                row["input alone: speed-up"] = ms["dense"] / ms[rival]
                row["input alone: change"] = models[rival]["map"] - models["dense"]["map"]
            form = f"{model['imgsz']} px{', cut' if model.get('is_cut') else ''}: {row['change']:+.1f}"
            rows[cell.model, cell.data, name].append((form, row))
    for key, splits in rows.items():
        forms, figures = zip(*splits, strict=True)
        columns = [column for column in figures[0] if all(column in row for row in figures)]
        means = [f"{column} {statistics.mean(row[column] for row in figures):.2f}" for column in columns]
        print(*key, f"({'; '.join(forms)}):", ", ".join(means))


def signals(cell):
    """By model, its float mAP on validation, on the tuning split, and on views of the judging images."""
    scores, samples = cell.read("evidence"), cell.dataset.split("train")
    _, tuning = tuning_split(samples)
    views = Views(judging_images(samples), mirror=True)
    for name, figures in cell.read("models").items():
        if name not in scores:
            model = read_checkpoint(cell.folder / figures["checkpoint"])
            pipeline = quick_pipeline(model, fitted_size(model.info.imgsz, samples), samples)
            on_tuning, on_views = score(pipeline, tuning), views.score(pipeline)
            scores[name] = {"validation": figures["float"], "tuning split": on_tuning.map, "views": on_views.map}
            cell.write("evidence", scores)
    return scores


def print_evidence(cells):
    differences = defaultdict(list)
    for cell in cells:
        for first, second in combinations(signals(cell).values(), 2):
            measured = first["validation"] - second["validation"]
            for data, signal in product((cell.data, "all"), ("tuning split", "views")):
                differences[data, signal].append((first[signal] - second[signal], measured))
    for (data, signal), pairs in differences.items():
        predicted, measured = np.array(pairs).T
        error = np.sqrt(np.mean((predicted - measured) ** 2))
        clear = np.abs(measured) >= 1
        right = np.count_nonzero((predicted * measured > 0) & clear)
        print(
            f"{data}, {signal}: {len(pairs)} differences, RMS error {error:.2f} points; "
            f"the right order in {right} of the {clear.sum()} of a point or more"
        )


def run_headline(options):
    cell = Cell("yolo11n", "hardhat", 0, options.work)
    size, folder = (DATASETS["hardhat"].imgsz,) * 2, cell.folder / "peer"
    theirs = folder / "model_int8_openvino_model"
    if not cell.read("peer"):
        folder.mkdir(parents=True, exist_ok=True)
        weights = WORK / "yolo11" / "peer" / "weights" / "best.pt"
        peer("export", PEER_SCRIPT, weights=weights, size=size, end_to_end=False, data=two_class_copy(), out=folder)
        cell.write("peer", {"map": peer_accuracy(theirs, size, cell.dataset, PEER_SCRIPT).map})

    frames = DATA / "hardhat" / "valid" / "images"
    ours = {name: model for name, model in cell.read("models").items() if not name.endswith("input-alone")}
    sides = {name: side("ours.bundle", frames, path=cell.bundle(name)) for name in ours}
    for threads in (None, 1):
        sides[threads] = side("ultralytics_side.detector", frames, engine=theirs, size=size, torch_threads=threads)
    times = race(sides)
    best, their_map = min(times[None], times[1], key=lambda each: each["ms"]), cell.read("peer")["map"]
    print(f"Ultralytics: {best['ms']:.2f} ms, {their_map:.2f} mAP")
    for name, model in ours.items():
        speed = f"{ratio(best, times[name])} Ultralytics, {ratio(times['dense'], times[name])} dense"
        print(f"{name}: {times[name]['ms']:.2f} ms, {speed}, {model['map']:.2f} mAP ({model['map'] - their_map:+.2f})")


def run_build(cell):
    result = build(BuildJob(cell.recipe, cell.dataset, [load_target(THIS_MACHINE)], out=cell.folder / "build"))
    print(f"{cell.model} on {cell.data}: {result.reason} Within the budget: {result.within_budget}")
    for model in result.result.build.models:
        print(f"  {model.name}: {model.input}, {model.latency_ms} ms, {model.deployed_map} mAP, {model.objection}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=("prune", "evidence", "headline", "build", "table"))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--data", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--splits", nargs="+", type=int, help="default: all")
    parser.add_argument("--speedups", nargs="+", type=float, default=[1.6, 2.0])
    parser.add_argument("--work", type=Path, default=WORK / "compression")
    options = parser.parse_args()
    cells = [
        Cell(model, data, split, options.work)
        for data, model in product(options.data, options.models)
        for split in range(DATASETS[data].splits)
        if options.splits is None or split in options.splits
    ]
    if "prune" in options.parts:
        for cell in cells:
            run_prune(cell, options)
    if "build" in options.parts:
        for cell in (cell for cell in cells if not cell.split):
            run_build(cell)
    if "headline" in options.parts:
        run_headline(options)
    if "evidence" in options.parts:
        print_evidence(cells)
    if {"prune", "table"} & set(options.parts):
        print_table(cells)


if __name__ == "__main__":
    main()
