"""The tables and captions that say how good a model is, and where it fails."""

from edgedet.bench.diagnosis import MOST_COUNTED_FALSE_ALARMS, Diagnosis, MistakeRecord
from edgedet.bench.report.tables import Row, Table, interval
from edgedet.core.errors import counted
from edgedet.core.figures import Number, number
from edgedet.metrics.accuracy import Accuracy
from edgedet.metrics.analysis.error_kinds import ERROR_KINDS
from edgedet.metrics.analysis.operating_points import LEAST_TUNING_IMAGES, OperatingPoint

BACKGROUND = "background"
MOST_TABLED_CLASSES = 10  # a larger confusion matrix is drawn, and its largest cells are listed
_ALL_CLASSES = "All classes"
_MOST_CONFUSIONS = 12
_KINDS = {  # each kind of error's title, and what it is
    "missed": ("Missed", "An object with no box near it"),
    "background": ("Background", "A box where nothing is labelled"),
    "wrong_class": ("Wrong class", "A good box with another class's name"),
    "poor_box": ("Poor box", "The right class, with an IoU from 0.1 to 0.5"),
    "duplicate": ("Duplicate", "A second box on an object"),
    "wrong_class_and_box": ("Class and box", "A poor box that also has the wrong class"),
}
_MISS_REASONS = {"low_score": "Low score", "wrong_class": "Wrong class", "poor_box": "Poor box", "missed": "No box"}
_POINT_HEADINGS = ("Score", "Objects", "Recall", "Recall interval", "Precision", "Precision interval", "F1")


def working_score(diagnosis: Diagnosis) -> str:
    """To follow "at"."""
    score = diagnosis.operating_point.score
    return "each class's stored threshold" if score is None else f"a score of {score:g}"


def summary(diagnosis: Diagnosis) -> str:
    point = diagnosis.operating_point
    alarms = f"{diagnosis.false_alarms_per_image.value:.2f} false alarms per image"
    if not point.objects:
        return f"At {working_score(diagnosis)} it raises {alarms}."
    sentence = f"At {working_score(diagnosis)} it finds {point.recall.value:.1f}% of the objects, with {alarms}."
    losses = diagnosis.error_losses.by_kind
    worst = max(losses, key=lambda kind: losses[kind] or 0)
    if not round(losses[worst] or 0, 1):
        return sentence
    title, _ = _KINDS[worst]
    return f"{sentence} Its costliest kind of error is '{title.lower()}', at {losses[worst]:.1f} points of mAP50."


def operating_points(diagnosis: Diagnosis) -> Table:
    by_class = {
        name: point for name, point in diagnosis.operating_points.items() if point.objects or point.false_alarms
    }
    worst_first = sorted(by_class.items(), key=lambda item: (not item[1].objects, item[1].f1, -item[1].objects))
    rows: list[Row] = [
        [name, *_point_cells(point), number(point.false_alarms, digits=0)]
        for name, point in [(_ALL_CLASSES, diagnosis.operating_point), *worst_first]
    ]
    return Table(
        title="Precision and recall",
        caption=f"In percent, at {working_score(diagnosis)} and IoU 0.5, with 95% intervals. The lowest F1 is first.",
        headings=["Class", *_POINT_HEADINGS, "False alarms"],
        rows=rows,
        minor=("Score", "Objects", "F1", "False alarms"),
    )


def suggestion(diagnosis: Diagnosis) -> Table | None:
    suggested = diagnosis.suggestion
    if not suggested:
        return None
    caption = f"For {suggested.goal}, chosen on {counted(suggested.tuning_images, 'tuning image')}."
    rows: list[Row] = []
    if suggested.thresholds:
        caption += " The figures are what those thresholds give on the scored images, which had no say in them."
        points = [(_ALL_CLASSES, suggested.overall), *suggested.by_class.items()]
        rows = [[name, *_point_cells(point)] for name, point in points]
    if suggested.short_of_goal:
        caption += f" There, the goal is missed for {', '.join(suggested.short_of_goal)}."
    if others := len(diagnosis.confusion_classes) - len(suggested.thresholds):
        caption += (
            f" The working score stays for {counted(others, 'class', 'classes')} seen in fewer than "
            f"{LEAST_TUNING_IMAGES} tuning images, or where no threshold meets the goal."
        )
    return Table(
        "Suggested thresholds",
        caption,
        headings=["Class", *_POINT_HEADINGS],
        rows=rows,
        minor=("Objects", "Precision interval", "F1"),
    )


def losses_by_kind(diagnosis: Diagnosis) -> Table | None:
    losses = diagnosis.error_losses
    if not losses.by_class:
        return None
    sizes = losses.by_size
    rows: list[Row] = []
    for kind in ERROR_KINDS:
        title, meaning = _KINDS[kind]
        by_size = [number(size.by_kind[kind]) for size in sizes.values()]
        rows.append([title, meaning, number(losses.by_kind[kind]), *by_size])
    rows.append(["Every kind", "", number(None), *(number(size.total) for size in sizes.values())])
    rows.append(
        ["Objects", "", _count(diagnosis.operating_point.objects), *(_count(s.objects) for s in sizes.values())]
    )
    return Table(
        title="Where AP is lost",
        caption="The points of mAP50 that mending one kind of error would gain, on all objects and by their size. "
        "Small is under 32×32 px and large over 96×96. Errors interact, so the points do not add up.",
        headings=["Error", "What it is", "All", *(name.capitalize() for name in sizes)],
        rows=rows,
        minor=("What it is",),
    )


def losses_by_class(diagnosis: Diagnosis, accuracy: Accuracy) -> Table | None:
    by_class = diagnosis.error_losses.by_class
    if not by_class:
        return None
    rows: list[Row] = []
    for name in sorted(by_class, key=lambda name: (accuracy.classes[name].map or 0, -accuracy.classes[name].objects)):
        own = accuracy.classes[name]
        losses = [number(by_class[name][kind]) for kind in ERROR_KINDS]
        rows.append([name, _count(own.objects), number(own.map), number(own.map50), *losses])
    return Table(
        title="Why each class loses AP",
        caption="The points of AP50 that each kind of error costs, the lowest AP first. What lies between AP50 and AP "
        "is lost to boxes that are right but not tight.",
        headings=["Class", "Objects", "AP", "AP50", *(_KINDS[kind][0] for kind in ERROR_KINDS)],
        rows=rows,
        minor=("Objects", "AP", "Duplicate", "Class and box"),
    )


def misses(diagnosis: Diagnosis) -> Table | None:
    by_class = {name: counts for name, counts in diagnosis.misses.items() if any(counts.values())}
    if not by_class:
        return None
    rows: list[Row] = []
    for name in sorted(by_class, key=lambda name: -sum(by_class[name].values())):
        point = diagnosis.operating_points[name]
        counts = [point.objects, point.found, *(by_class[name][reason] for reason in _MISS_REASONS)]
        rows.append([name, *map(_count, counts)])
    return Table(
        title="What became of each object",
        caption=f"Counts at {working_score(diagnosis)}, the class with the most misses first. A lower threshold would "
        "find those with a low score.",
        headings=["Class", "Objects", "Found", *_MISS_REASONS.values()],
        rows=rows,
        minor=("Objects",),
    )


def confusion(diagnosis: Diagnosis) -> Table:
    """The whole matrix if it is small, and otherwise its largest mistakes."""
    names = [*diagnosis.confusion_classes, BACKGROUND]
    caption = f"Counts at {working_score(diagnosis)} and IoU 0.5. Rows are the labels, and columns what was detected."
    if len(diagnosis.confusion_classes) <= MOST_TABLED_CLASSES:
        rows: list[Row] = [[name, *map(_count, row)] for name, row in zip(names, diagnosis.confusion, strict=True)]
        rows[-1][-1] = number(None)
        return Table("Confusion matrix", caption, headings=["Labelled", *names], rows=rows)
    mistakes = [
        (count, names[row], names[column])
        for row, counts in enumerate(diagnosis.confusion[:-1])
        for column, count in enumerate(counts[:-1])
        if count and row != column
    ]
    commonest = sorted(mistakes, key=lambda mistake: -mistake[0])[:_MOST_CONFUSIONS]
    return Table(
        title="Confusion matrix",
        caption=f"{caption} The table lists the classes most often confused.",
        headings=["Labelled", "Detected", "Count"],
        rows=[[labelled, detected, _count(count)] for count, labelled, detected in commonest],
    )


def false_alarms(diagnosis: Diagnosis) -> Table:
    rate, counts = diagnosis.false_alarms_per_image, diagnosis.images_by_false_alarms
    spread = "" if rate.low is None else f" (95% interval: {interval(rate, change=False)})"
    return Table(
        title="False alarms per image",
        caption=f"{rate.value:.2f} on average{spread}, at {working_score(diagnosis)}. Every box that finds no object "
        "counts, poor boxes and duplicates too.",
        headings=["False alarms", *map(str, range(MOST_COUNTED_FALSE_ALARMS)), f"{MOST_COUNTED_FALSE_ALARMS} or more"],
        rows=[["Images", *map(_count, counts)]],
    )


def miss_caption(miss: MistakeRecord) -> str:
    if miss.score is None:
        return "no box"
    if miss.score < 0.01:
        return "found, but only at a score under 0.01"
    what = {"low_score": "found, but only", "poor_box": "a poor box", "wrong_class": f"taken for {miss.other_class}"}
    return f"{what[miss.kind]} at {miss.score:.2f}"


def false_box_caption(box: MistakeRecord) -> str:
    what = {"background": "where nothing is labelled", "poor_box": "poorly placed", "duplicate": "a second box"}
    return f"{box.score:.2f}, {what.get(box.kind, f'on a label of {box.other_class}')}"


def tables(diagnosis: Diagnosis, accuracy: Accuracy) -> list[Table]:
    found = [
        operating_points(diagnosis),
        suggestion(diagnosis),
        losses_by_kind(diagnosis),
        losses_by_class(diagnosis, accuracy),
        misses(diagnosis),
        confusion(diagnosis),
        false_alarms(diagnosis),
    ]
    return [table for table in found if table]


def _point_cells(point: OperatingPoint) -> list[Number]:
    cells = [number(point.score, digits=2), _count(point.objects)]
    for estimate in (point.recall, point.precision):
        cells += [number(estimate.value), interval(estimate, change=False, digits=1)]
    return [*cells, number(point.f1)]


def _count(value: int) -> Number:
    return number(value, digits=0)
