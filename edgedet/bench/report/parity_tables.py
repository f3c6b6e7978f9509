"""The tables of a result's accuracy. Each is None where the result has nothing for it."""

from edgedet.bench.report.tables import CHANGE_HEADINGS, Row, Table, change_cells, interval
from edgedet.bench.result import BenchResult
from edgedet.core.errors import counted
from edgedet.core.figures import number, signed
from edgedet.core.thresholds import DEFAULT_SCORE
from edgedet.metrics.bootstrap import LEAST_IMAGES, Estimate
from edgedet.metrics.comparison import Change

_METRIC_TITLES = {
    "map": "mAP",
    "map50": "mAP50",
    "map75": "mAP75",
    "map_small": "AP, small",
    "map_medium": "AP, medium",
    "map_large": "AP, large",
    "ar": "AR",
    "ar_small": "AR, small",
    "ar_medium": "AR, medium",
    "ar_large": "AR, large",
    "precision": "Precision",
    "recall": "Recall",
    "false_alarms": "False boxes per 100 images",
}
_NO_INTERVAL = f"A figure that rests on fewer than {LEAST_IMAGES} images has no interval."


def accuracy(result: BenchResult) -> Table | None:
    if not result.stages:
        return None
    source = result.stages[result.given_stage]
    rows: list[Row] = []
    for name, own in result.accuracies.items():
        change = result.changes.get(name, Change())
        rows.append([result.title_of(name), number(own.map), number(own.map50), number(own.ar), *change_cells(change)])
    return Table(
        title="Accuracy",
        caption=f"Points on {counted(source.images, 'validation image')}, with {counted(source.objects, 'object')}. "
        f"Changes in mAP are from the {result.title_of(result.given_stage)}. COCO protocol; detection cap: "
        f"{source.detection_cap}.",
        headings=["Model", "mAP", "mAP50", "AR", *CHANGE_HEADINGS],
        rows=rows,
    )


def losses(result: BenchResult) -> Table | None:
    if not result.losses or result.losses[0].map.value is None:
        return None
    caption = "The change in mAP at each step to the deployed graph."
    if result.resized:
        caption += " The input shape was the user's choice, so the budget starts after it."
    if len(result.stages) == 1:
        how = "with tiles" if result.tile else "on these images"
        caption += f" The bundle holds no detections of its source model {how}, so earlier steps are unmeasured."
    rows: list[Row] = [
        [
            loss.cause.capitalize(),
            f"{result.title_of(loss.start)} → {result.title_of(loss.end)}",
            *change_cells(loss.map),
        ]
        for loss in result.losses
    ]
    return Table(
        title="Where the loss came from",
        caption=caption,
        headings=["Cause", "Step", *CHANGE_HEADINGS],
        rows=rows,
        changes=[loss.map for loss in result.losses],
    )


def changes(result: BenchResult) -> Table | None:
    comparison = result.comparisons.get(result.judged or "")
    if not comparison:
        return None
    by_title = {title: comparison.overall.get(metric, Change()) for metric, title in _METRIC_TITLES.items()}
    if comparison.agreement:
        by_title["Score shift"] = Change(**comparison.agreement.score_shift.model_dump())
    rows: list[Row] = []
    drawn: list[Estimate] = []
    for title, change in by_title.items():
        if change != Change():
            rows.append([title, number(change.before), number(change.after), *change_cells(change)])
            in_points = title != _METRIC_TITLES["false_alarms"]
            drawn.append(change if in_points else Estimate())
    return Table(
        title="What changed",
        caption=f"{_sides(result)}, in points, with paired-bootstrap intervals. Precision and the rows below it are "
        f"at the working score of {DEFAULT_SCORE} and IoU 0.5. {_NO_INTERVAL}",
        headings=["Figure", "Source", "Deployed", *CHANGE_HEADINGS],
        rows=rows,
        changes=drawn,
    )


def classes(result: BenchResult) -> Table | None:
    comparison = result.comparisons.get(result.judged or "")
    if not (result.judged and comparison and comparison.classes):
        return None
    by_class = comparison.classes
    worst_first = sorted(by_class, key=lambda name: by_class[name]["map"].value or 0)
    rows: list[Row] = []
    for name in worst_first:
        ap, ar = by_class[name]["map"], by_class[name]["ar"]
        objects = number(result.accuracies[result.judged].classes[name].objects, digits=0)
        rows.append(
            [name, objects, number(ap.before), number(ap.after), *change_cells(ap), number(ar.after), signed(ar.value)]
        )
    return Table(
        title="By class",
        caption=f"{_sides(result)}, the largest loss of AP first. {_NO_INTERVAL}",
        headings=["Class", "Objects", "Source AP", "AP", *CHANGE_HEADINGS, "AR", "AR change"],
        rows=rows,
        changes=[by_class[name]["map"] for name in worst_first],
        minor=("Source AP", "AR change"),
    )


def agreement(result: BenchResult) -> Table | None:
    if not result.agreements:
        return None
    rows: list[Row] = []
    for name, own in result.agreements.items():
        kept = [number(own.kept.value), interval(own.kept, change=False, digits=1)]
        rows.append(
            [name, *kept, number(own.confirmed.value), number(own.overlap.value), signed(own.score_shift.value)]
        )
    first = next(iter(result.agreements.values()))
    return Table(
        title="Agreement with the float graph",
        caption=f"On {counted(first.images, 'frame')} of {result.frame_source.name}, where the float graph reports "
        f"{counted(first.reference_boxes, 'box', 'boxes')}. Kept is the percentage of those that a variant reports "
        "too, and confirmed is the same of the variant's own boxes. This needs no labels, and is not accuracy.",
        headings=["Variant", "Kept", "95% interval", "Confirmed", "Mean IoU", "Score shift"],
        rows=rows,
    )


def _sides(result: BenchResult) -> str:
    return f"{result.judged} against the {result.title_of(result.compared_with or result.given_stage)}"
