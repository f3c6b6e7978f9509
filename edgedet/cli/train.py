"""The commands that make models."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Option

from edgedet import api
from edgedet.cli import options as o
from edgedet.cli import output
from edgedet.cli.bench import show_bench
from edgedet.cli.output import Document
from edgedet.core.figures import number, signed, signed_range
from edgedet.core.logging import is_first_process

_ABLATION_SCORES = {
    "map": "mAP",
    "map50": "mAP50",
    "map_small": "AP S",
    "map_medium": "AP M",
    "map_large": "AP L",
    "ar": "AR",
    "ar_small": "AR S",
    "ar_medium": "AR M",
    "ar_large": "AR L",
}
# The differences that are printed, besides each class's. The tables that `ablate` writes have more.
_DIFFERENCE_TITLES = {
    "map": "mAP",
    "map50": "mAP50",
    "map_small": "AP, small",
    "map50_small": "AP50, small",
    "map50_medium": "AP50, medium",
    "map50_large": "AP50, large",
    "ar50_small": "AR50, small",
    "ar50_medium": "AR50, medium",
    "ar50_large": "AR50, large",
}


@contextmanager
def _resumable() -> Iterator[None]:
    """After Ctrl-C, say that the work so far is not lost."""
    try:
        yield
    except KeyboardInterrupt:
        if is_first_process():
            print("\nInterrupted. To resume, run the same command again, with no --overwrite.", file=sys.stderr)
        raise


@_resumable()
def demo(out: o.Out = Path("runs/demo"), device: o.Device = None, as_json: o.Json = False) -> None:
    """Run the whole chain on synthetic scenes, with no download."""
    from edgedet.workflows.demo import demo

    _finish_build(demo(out, device), as_json)


@_resumable()
def build(
    recipe: o.RecipeName,
    data: o.Data,
    out: o.Out,
    weights: o.Weights = None,
    target: o.Targets = None,
    classes: o.Classes = None,
    class_map: o.ClassMap = None,
    epochs: o.Epochs = None,
    imgsz: o.TrainSize = None,
    max_drop: o.MaxDrop = None,
    ship: Annotated[
        str | None,
        Option(metavar="MODEL", help="Deploy this model from the report's table, such as dense or pruned-1.4x."),
    ] = None,
    sets: o.Sets = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Train, prune, calibrate, export, bench and report.

    Run it again to resume: only stages whose inputs changed are redone.
    """
    result = api.build(
        recipe,
        data=data,
        out=out,
        weights=weights,
        target=target,
        classes=classes,
        class_map=o.class_map_of(class_map),
        epochs=epochs,
        imgsz=imgsz,
        max_drop=max_drop,
        ship=ship,
        overrides=sets,
        device=device,
    )
    _finish_build(result, as_json)


def _finish_build(result: "api.BuildResult", as_json: bool) -> None:
    def show(summary: Document) -> None:
        show_bench(summary["result"])
        for key in ("bundle", "report", "pictures"):
            if key in summary:
                print(f"{key.capitalize()}: {summary[key]}")

    output.finish(result.model_dump(mode="json"), as_json, show, missed=result.within_budget is False)


@_resumable()
def train(
    recipe: o.RecipeName,
    data: o.Data,
    out: o.Out,
    weights: o.Weights = None,
    classes: o.Classes = None,
    class_map: o.ClassMap = None,
    epochs: o.Epochs = None,
    imgsz: o.TrainSize = None,
    sets: o.Sets = None,
    device: o.Device = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Train a recipe to OUT/best.safetensors.

    Run it again to resume from the last whole epoch.
    """
    result = api.train(
        recipe,
        data=data,
        out=out,
        weights=weights,
        classes=classes,
        class_map=o.class_map_of(class_map),
        epochs=epochs,
        imgsz=imgsz,
        overrides=sets,
        device=device,
        overwrite=overwrite,
    )
    if is_first_process():
        output.finish(result.model_dump(mode="json"), as_json, _show_training)


def _show_training(result: Document) -> None:
    output.show_classes(result["validation"])
    title = f"validation, with --tile {result['tile']}" if result["tile"] else "validation"
    output.show_accuracies({title: result["validation"]})
    print(f"Checkpoint: {result['checkpoint']}")


@_resumable()
def ablate(
    recipe: o.RecipeName,
    data: o.Data,
    out: o.Out,
    only: Annotated[
        list[str] | None,
        Option(metavar="VARIANT", help="Run just this variant. Repeatable: the first is the baseline."),
    ] = None,
    seeds: Annotated[
        int, Option(min=1, metavar="N", help="Train each variant this many times. Intervals need two or more.")
    ] = 1,
    split: Annotated[
        str, Option(metavar="NAME", help="val, or tuning if the result will choose between the variants.")
    ] = "val",
    tile: Annotated[
        int | None, Option(metavar="PIXELS", help="Score and time every variant on tiles. Default: as it was trained.")
    ] = None,
    weights: o.Weights = None,
    classes: o.Classes = None,
    class_map: o.ClassMap = None,
    epochs: o.Epochs = None,
    imgsz: o.TrainSize = None,
    sets: o.Sets = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Train a recipe's variants, and compare each with the first.

    Run it again to resume, or to add seeds or variants: finished runs are kept.
    """
    from edgedet.workflows.shared.inputs import open_dataset, open_recipe

    settings = open_recipe(recipe, sets, weights=weights, epochs=epochs, imgsz=imgsz)
    dataset = open_dataset(data, classes, o.class_map_of(class_map))
    from edgedet.workflows.ablate import AblationJob, ablate

    job = AblationJob(settings, dataset, out=out, only=only or (), seeds=seeds, split=split, tile=tile, device=device)
    output.finish(ablate(job).model_dump(mode="json"), as_json, _show_ablation)


def _show_ablation(result: Document) -> None:
    variants = result["variants"]
    headings = ["Variant", *_ABLATION_SCORES.values(), "Parameters, M", "GFLOPs", "ms"]
    output.table(headings, map(_variant_row, variants))
    for variant in variants[1:]:
        headings = ["", result["baseline"], variant["variant"], "Change", "95% interval", "Verdict"]
        output.table(headings, _difference_rows(variant["differences"]))

    split = "validation" if result["split"] == "val" else result["split"]
    if result["seeds"] == 1:
        print(f"One seed, on the {split} split. That cannot tell a change from luck: add --seeds 3.")
    else:
        print(f"Means of {result['seeds']} seeds on the {split} split. A change counts if its interval excludes zero.")
    output.show_protocol(result)
    for runner in dict.fromkeys(variant["runner"] for variant in variants):
        names = [variant["variant"] for variant in variants if variant["runner"] == runner]
        subject = "Latency" if len(names) == len(variants) else f"Latency of {', '.join(names)}"
        print(f"{subject} is end to end with {runner} on this machine.")
    if tiled := [f"{variant['variant']} ({variant['tile']} px)" for variant in variants if variant["tile"]]:
        print(f"Scored and timed on tiles: {', '.join(tiled)}.")
    print(f"Tables: {result['table']}, {result['changes_table']}")


def _variant_row(variant: Document) -> list[object]:
    scores = [variant[key] for key in _ABLATION_SCORES]
    costs = variant["parameters"] / 1e6, variant["gflops"], variant["latency_ms"]
    return [variant["variant"], *scores, *(number(cost, digits=2) for cost in costs)]


def _difference_rows(differences: list[Document]) -> Iterator[list[object]]:
    for difference in differences:
        title = _DIFFERENCE_TITLES.get(difference["metric"])
        if title is None:
            continue
        if difference["class_name"] is not None:
            title = f"{title.removeprefix('m')}, class {difference['class_name']}"
        change = signed(difference["value"], digits=1)
        interval = signed_range(difference["low"], difference["high"], digits=1)
        verdict = difference["verdict"].replace("_", " ")
        yield [title, difference["before"], difference["after"], change, interval, verdict]


@_resumable()
def prune(
    checkpoint: o.Trained,
    data: o.Data,
    out: o.Out,
    target: Annotated[
        str | None, Option(metavar="NAME", help="The device to prune for. Default: this machine.")
    ] = None,
    speedup: Annotated[
        float | None, Option(metavar="TIMES", help="How much faster, end to end, up to 10. Default: 1.3.")
    ] = None,
    latency_ms: Annotated[
        float | None, Option(metavar="MS", help="The end-to-end time to reach, in place of --speedup.")
    ] = None,
    latency_table: Annotated[
        Path | None, Option(metavar="FILE", help="The file that `edgedet profile` wrote on the target device.")
    ] = None,
    epochs: Annotated[
        int | None,
        Option(min=1, metavar="N", help="The length of fine-tuning. Default: half to all of the training's."),
    ] = None,
    frames: Annotated[
        Path | None, Option(metavar="PATH", help="Unlabelled images or videos to learn from as well.")
    ] = None,
    resize: Annotated[bool, Option(help="Allow a smaller input where that costs least.")] = True,
    classes: o.Classes = None,
    class_map: o.ClassMap = None,
    device: o.Device = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> None:
    """Cut a model to a speed goal and fine-tune it."""
    result = api.prune(
        checkpoint,
        data=data,
        out=out,
        target=target,
        speedup=speedup,
        latency_ms=latency_ms,
        latency_table=latency_table,
        epochs=epochs,
        frames=frames,
        resize=resize,
        classes=classes,
        class_map=o.class_map_of(class_map),
        device=device,
        overwrite=overwrite,
    )
    output.finish(result.model_dump(mode="json"), as_json, _show_pruning, missed=not result.speed.met)


def _show_pruning(result: Document) -> None:
    _show_training(result)
    if len(result["candidates"]) > 1:
        rows = (
            [
                each["imgsz"],
                "yes" if each["is_cut"] else "no",
                f"{each['speedup']:.2f}×",
                each["forecast_map"],
                each["tuned_map"],
            ]
            for each in result["candidates"]
        )
        print("\nThe ways to the goal, the chosen one first. Their mAP is on training images.")
        output.table(["Input", "Layers cut", "Speed-up", "Forecast mAP", "After fine-tuning"], rows)
    changes = *result["parameters"], *result["gflops"], *result["imgsz"]
    print("Parameters: {:,} to {:,}; GFLOPs: {:.2f} to {:.2f}; input: {} to {}".format(*changes))
    if result["replaced"]:
        print(_replacements(result["replaced"]))
    if result["source_map"] is not None:
        print(f"mAP: {result['source_map']:.1f} to {result['validation']['map']:.1f}")
    speed = result["speed"]
    latency = f", {speed['latency_ms']:.2f} ms" if speed["latency_ms"] else ""
    outcome = "met" if speed["met"] else "missed"
    print(f"{speed['speedup']:.2f}× faster{latency} ({speed['basis']}): the goal is {outcome}.")


def _replacements(replaced: dict[str, str]) -> str:
    kinds = list(replaced.values())
    removed = [name for name, kind in replaced.items() if kind == "removed"]
    levels = [name.removeprefix("head.") for name in removed if name.startswith("head.")]
    changes = {
        "Head levels removed": ", ".join(levels),
        "Stem": "cropped" if "cropped" in kinds else "",
        "Residual blocks removed": kinds.count("identity"),
        "Activations made hard-swish": kinds.count("hardswish"),
    }
    return ". ".join(f"{title}: {change}" for title, change in changes.items() if change)
