"""The experiments behind docs/detectors.md, as named parts with narrow models and short schedules.

papers.py train PART...     trains each variant with each seed
papers.py compare PART...   also scores them, and prints each difference from the first variant with its interval
papers.py export PART...    also exports each variant's first seed, and prints every back end's accuracy
papers.py time PART...      races those bundles on every back end. Only this step needs an idle machine

Finished runs and bundles are kept, and parts on the same data share them, so every step resumes and seeds can be
added. `--full` drops the narrow models and short schedules for the recipes' own.
"""

import argparse
import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from common import DATA, WORK, edgedet
from dim_scenes import write_dim_copy

from edgedet.bench.speed.stopwatch import TimedVariant
from edgedet.bench.speed.timing import time_pipelines
from edgedet.core.bundle import Bundle
from edgedet.core.figures import signed, signed_range
from edgedet.core.logging import log_to_stderr
from edgedet.core.recipe import load_recipe
from edgedet.data.formats.loading import load_dataset
from edgedet.data.synthetic import write_scenes
from edgedet.workflows.ablate import AblationJob, compare_variants, train_variants

CLASSES = {"hardhat": ["head", "helmet"]}


@dataclass(frozen=True)
class Part:
    data: str
    variants: list[str]  # RECIPE, or RECIPE:VARIANT from its `ablation` table. The first is the baseline
    figures: list[str]  # those that the claim is about, named before any run: METRIC, or METRIC:CLASS
    small: list[str]  # the settings that make every variant alike cheap
    seeds: int = 3
    split: str = "val"
    tile: int | None = None


NARROW_DARKNET = [
    "weights=none",  # a narrow model fits no published file
    "model={width: 0.25, depth: 0.25}",
    "train={optimizer: muon, batch: 16, lr: 0.003, class_gain: 0.1}",
]
SIGNS = [*NARROW_DARKNET, "train.epochs=50"]
SHAPES = [
    "weights=none",
    "model={width: 0.125, depth: 0.25}",
    "train={imgsz: 96, epochs: 15, batch: 16, lr: 0.006, class_gain: 0.1}",
    "train.augment={scale: 0.2, saturation: 0.2, brightness: 0.2}",
]
HATS = [*NARROW_DARKNET, "train.epochs=20"]
AERIAL = ["train.epochs=12"]
AERIAL_AT_HALF_SIZE = ["train={imgsz: 320, epochs: 2, batch: 8}"]
DRONES = ["train={imgsz: 640, epochs: 4, batch: 8}"]
DRONES_ON_RESNET18 = [
    "weights=resnet18",
    "model={backbone: resnet18, width: 0.25}",
    "train={imgsz: 416, epochs: 2, batch: 4, regions: 64}",
]

V4 = ["yolov4-msrcr:yolov4", "yolov4-msrcr:no-msrcr", "yolov4-msrcr"]
NANO_MODELS = ["st-yolov5n", "yolov5n", "yolo11n", "st-yolo11n"]
IDEAS = [f"st-yolo11n:{idea}" for idea in ("carafe", "cbam", "focal-eiou", "mosaic-9")]
BY_SIZE = [f"{metric}{size}" for size in ("", "_small", "_medium", "_large") for metric in ("map50", "ar50")]
SMALL_OBJECTS = ["map50", "map", "map_small"]

PARTS = {
    "yolov4-shapes": Part("shapes", ["yolov4-msrcr:yolov4", "yolov4-msrcr"], ["map", "map50"], SHAPES),
    "yolov4": Part("road-signs", V4, ["map50", "map"], SIGNS),
    "yolov4-dim": Part("dim-signs", V4, ["map50", "map"], SIGNS),
    "yolov3": Part(
        "hardhat", ["yolov3-cr:yolov3", "yolov3-cr", "yolov3-crs"], ["map50", "map50:helmet", "map50:head"], HATS
    ),
    "faster-rcnn-neck": Part("sky", ["faster-rcnn-uav:resnet50", "faster-rcnn-uav"], BY_SIZE, DRONES_ON_RESNET18),
    "faster-rcnn": Part("sky", ["faster-rcnn", "faster-rcnn-uav"], BY_SIZE, DRONES),
    "st-yolov5": Part("visdrone", ["yolov5n", "st-yolov5n"], SMALL_OBJECTS, AERIAL_AT_HALF_SIZE),
    "st-yolo11n-choice": Part("visdrone", ["st-yolo11n", "yolo11n", *IDEAS], SMALL_OBJECTS, AERIAL, split="tuning"),
    "st-yolo11n": Part("visdrone", NANO_MODELS, SMALL_OBJECTS, AERIAL_AT_HALF_SIZE),
    "tiles": Part("visdrone", ["yolo11n", "yolo11n-tiled"], SMALL_OBJECTS, AERIAL_AT_HALF_SIZE, tile=640),
}


def data_folder(name, options):
    if name == "visdrone":
        if options.visdrone is None:
            raise SystemExit("this part needs --visdrone")
        return options.visdrone
    if name == "dim-signs":
        return write_dim_copy(DATA / "road-signs", options.work / "synthetic-dim-signs")
    if name == "shapes":
        description = options.work / "synthetic-shapes" / "data.yaml"
        if not description.is_file():
            write_scenes(description.parent, train=360, val=150, height=64, width=96, seed=1)
        return description
    return DATA / name


@cache
def dataset_at(folder):
    return load_dataset(folder, CLASSES.get(folder.name))


def variant_recipe(label, settings):
    """Published weights are taken from the data folder if they are there."""
    name, _, variant = label.partition(":")
    recipe = load_recipe(name, settings)
    if variant:
        recipe = recipe.variant(variant)
    local_weights = DATA / "weights" / str(recipe.weights)
    return recipe.model_copy(update={"weights": str(local_weights)}) if local_weights.is_file() else recipe


def ablation_job(part, options):
    """Variants may come from several recipes, so each is stated whole."""
    settings = [*([] if options.full else part.small), *options.set]
    labels = [label for label in part.variants if not options.only or label in options.only]
    recipes = {label: variant_recipe(label, settings) for label in labels}
    table = {label: recipe.model_dump(include={"model", "weights", "train"}) for label, recipe in recipes.items()}
    return AblationJob(
        recipe=recipes[labels[0]].model_copy(update={"ablation": table}),
        dataset=dataset_at(data_folder(part.data, options)),
        out=options.work / part.data,
        seeds=options.seeds or part.seeds,
        split=options.split or part.split,
        tile=part.tile,
    )


def compare(name, job, trained, options):
    part = PARTS[name]
    scores = compare_variants(job, trained)
    stored = [variant.model_dump(mode="json") for variant in scores]
    (options.work / f"{name}-{job.split}.json").write_text(json.dumps(stored, indent=1))
    print(f"\n{name}, on the {job.split} split, with {job.seeds} seeds")
    for variant in scores:
        by_seed = ", ".join(f"{run.map50:.1f}" for run in variant.runs)
        print(f"{variant.variant}: mAP {variant.map:.1f}, mAP50 {variant.map50:.1f} ({by_seed})")
        for change in variant.differences:
            figure = f"{change.metric}:{change.class_name}" if change.class_name else change.metric
            if figure in part.figures:
                interval = signed_range(change.low, change.high, 1)
                ends = f"{change.before:.1f} to {change.after:.1f}"
                print(f"    {figure}: {ends}, {signed(change.value, 1)} ({interval}), {change.verdict}")


def exported(run, job, options):
    """The folder of a run's bundle. Export's result, which has each back end's accuracy, lies beside it."""
    folder = options.work / "bundles" / f"{job.out.name}-{run.checkpoint.parent.name}"
    result_file = folder.with_suffix(".json")
    if not result_file.is_file():
        data = ["--data", job.dataset.path, "--classes", ",".join(job.dataset.class_names)]
        result = edgedet("export", run.checkpoint, *data, "--out", folder, "--overwrite", statuses=(0, 1))
        result_file.write_text(json.dumps(result, indent=1))
    return folder


def show_parity(bundles):
    for label, folder in bundles.items():
        result = json.loads(folder.with_suffix(".json").read_text())
        print(f"\n{label}, verdict: {result['verdict']}", *result["notes"], sep="\n")
        for stage, accuracy in result["validation"].items():
            print(f"    {stage}: mAP {accuracy['map']:.1f}, mAP50 {accuracy['map50']:.1f}")


def show_latency(bundles, job):
    timed = {}
    for label, folder in bundles.items():
        bundle = Bundle.open(folder)
        for variant in bundle.manifest.variants:
            timed[f"{label}, {variant.name}"] = TimedVariant(bundle, variant, tile=job.tile)
    frames = [sample.path for sample in job.dataset.split("val")]
    timings = time_pipelines([variant.opener for variant in timed.values()], frames, seconds=1)
    for label, timing in zip(timed, timings, strict=True):
        print(f"{label}: {timing.total.p50:.2f} ms, of which {timing.preprocess.p50:.2f} are pre-processing")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["train", "compare", "export", "time"])
    parser.add_argument("parts", nargs="+", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--work", type=Path, default=WORK / "papers", help="where runs and results are kept")
    parser.add_argument("--visdrone", type=Path, help="VisDrone, or a part of it, in its own layout")
    parser.add_argument("--seeds", type=int, help="in place of the part's own number")
    parser.add_argument("--split", choices=["val", "tuning"], help="tuning, for whatever will decide a setting")
    parser.add_argument("--only", action="append", metavar="VARIANT", help="leave out the part's other variants")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every variant")
    parser.add_argument("--full", action="store_true", help="the recipes' own sizes, weights and schedules")
    options = parser.parse_args()

    for name in options.parts:
        job = ablation_job(PARTS[name], options)
        if options.step in ("export", "time"):
            job = replace(job, seeds=1)
        trained = train_variants(job)
        if options.step == "compare":
            compare(name, job, trained, options)
        elif options.step != "train":
            bundles = {label: exported(runs[min(runs)], job, options) for label, runs in trained.items()}
            if options.step == "export":
                show_parity(bundles)
            else:
                show_latency(bundles, job)


if __name__ == "__main__":
    with log_to_stderr():
        main()
