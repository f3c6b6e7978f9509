"""What a report says of an `eval` result. It has the functions of `summary`, which does the same for a bench."""

from edgedet.bench.report import diagnosis_tables
from edgedet.bench.report.summary import Headline, gate_remarks, missed_gates
from edgedet.bench.report.tables import Table
from edgedet.bench.result import EvaluationResult
from edgedet.core.errors import counted
from edgedet.core.figures import number


def headline(result: EvaluationResult) -> Headline:
    if not result.gates:
        return Headline("Scored, with no gates set", "plain")
    return missed_gates(result.gates) or Headline("Pass", "pass")


def title(result: EvaluationResult) -> str:
    return f"{result.model} on {result.dataset.name}" + (f" ({result.label})" if result.label else "")


def tiles(result: EvaluationResult) -> dict[str, str]:
    point = result.operating_point
    return {
        "mAP": str(number(result.map)),
        "mAP50": str(number(result.map50)),
        "Recall, %": str(number(point.recall.value)),
        "Precision, %": str(number(point.precision.value)),
        "False alarms per image": str(number(result.false_alarms_per_image.value, digits=2)),
    }


def accuracy(result: EvaluationResult) -> Table:
    figures = {
        "mAP": result.map,
        "mAP50": result.map50,
        "mAP75": result.map75,
        "Small": result.map_small,
        "Medium": result.map_medium,
        "Large": result.map_large,
        "AR": result.ar,
    }
    return Table(
        title="Accuracy",
        caption=f"Points on {counted(result.images, 'image')}, with {counted(result.objects, 'object')}. "
        f"Protocol: {result.protocol}; detection cap: {result.detection_cap}.",
        headings=["Model", *figures],
        rows=[[result.runner, *map(number, figures.values())]],
        minor=("mAP75", "AR"),
    )


def setting(result: EvaluationResult) -> dict[str, str]:
    height, width = result.input
    return {
        "Runner": result.runner,
        "Input": f"{height}×{width}" + (f", tiles of {result.tile} px" if result.tile else ""),
        "Data": f"{result.dataset.name}, {result.split} split, digest {result.dataset.digest[:16]}",
        "NMS IoU": f"{result.nms_iou:g}",
        "Measured": result.created,
    }


def warnings(result: EvaluationResult) -> list[str]:
    return result.cap_warnings()


def remarks(result: EvaluationResult) -> list[str]:
    return gate_remarks(result.gates) + [f"Warning: {warning}" for warning in warnings(result)]


def tables(result: EvaluationResult) -> list[Table]:
    return [accuracy(result), *diagnosis_tables.tables(result, result)]
