"""Compares deployed graphs, on validation images, with the models that they came from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from edgedet.core.bundle import Stage, Variant
from edgedet.core.contract import Contract, InputSpec
from edgedet.core.detections import Detections
from edgedet.core.figures import signed_range
from edgedet.data.dataset import Sample
from edgedet.metrics.accuracy import Accuracy
from edgedet.metrics.coco import coco_accuracy
from edgedet.metrics.comparison import Change, PairedBootstrap, ScoredModel
from edgedet.metrics.evidence import Evidence


@dataclass(frozen=True)
class VariantParity:
    accuracy: Accuracy
    scored: ScoredModel
    whole_change: Change  # of mAP, from the model that the user gave
    evidence: Evidence  # of the part of that change that the budget covers


class Parity:
    """`stages` holds each earlier model's detections on `samples`. The budget counts from the first.

    An input size that the user asked for is outside the budget. The model that the user gave is then not the first
    stage but `Stage.TRAINED_SHAPE`.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        contract: Contract,
        stages: Mapping[Stage, Sequence[Detections]],
        max_drop: float,
        by_size: bool = True,
    ) -> None:
        self.bootstrap = PairedBootstrap(samples, contract.class_names)
        self.accuracies = {
            stage: coco_accuracy(samples, found, contract.class_names) for stage, found in stages.items()
        }
        self.budget_stage = next(iter(stages))
        self.given_stage = Stage.TRAINED_SHAPE if Stage.TRAINED_SHAPE in stages else self.budget_stage
        self._stages, self._contract, self._max_drop, self._by_size = stages, contract, max_drop, by_size
        self._scored: dict[Stage, ScoredModel] = {}

    def scored(self, stage: Stage) -> ScoredModel:
        if stage not in self._scored:
            found = self._stages[stage]
            same = (model for model in self._scored.values() if model.found is found)  # of a stage that stood in
            self._scored[stage] = next(same, None) or self.bootstrap.score(found, self._by_size)
        return self._scored[stage]

    def judge(self, found: Sequence[Detections]) -> VariantParity:
        accuracy = coco_accuracy(self.bootstrap.samples, found, self._contract.class_names)
        return self._judge(accuracy, self.bootstrap.score(found, self._by_size))

    def judge_stage(self, stage: Stage) -> VariantParity:
        """For a variant that is that stage's very graph, and so need not run again."""
        return self._judge(self.accuracies[stage], self.scored(stage))

    def describe(self, name: str, parity: VariantParity) -> str:
        """For output: the whole change first, and then how the variant stands to the budget."""
        evidence = parity.evidence
        if evidence.drop is None:
            return f"{name} has no mAP, as {evidence.conclusion()}."
        labels = [stage.label for stage in self._stages]
        given = stage_title(self.given_stage.label, labels, self._contract.input)
        opening = f"{name} scores {parity.accuracy.map or 0:.1f} mAP, {_gap(parity.whole_change, given)}"
        if self.given_stage == self.budget_stage:
            return f"{opening}: {evidence.conclusion()}."
        resized = stage_title(self.budget_stage.label, labels, self._contract.input)
        return (
            f"{opening}. The budget leaves out the input size that was asked for, and it is "
            f"{_gap(evidence.change, resized)}: {evidence.conclusion()}."
        )

    def _judge(self, accuracy: Accuracy, scored: ScoredModel) -> VariantParity:
        baseline = self.scored(self.budget_stage)
        evidence = Evidence.weigh(
            change=self.bootstrap.change("map", baseline, scored),
            max_drop=self._max_drop,
            counts=baseline.matched.object_counts("map"),
            source_map50=self.accuracies[self.budget_stage].map50,
        )
        whole_change = self.bootstrap.change("map", self.scored(self.given_stage), scored)
        return VariantParity(accuracy, scored, whole_change, evidence)


def simulated_name(variant: Variant) -> str:
    """For a variant that was scored on the CPU, with its graph's rounding but not its device's own kernels."""
    return f"{variant.name} (simulated)"


def stage_title(label: str, labels: Collection[str], size: InputSpec) -> str:
    """What to call the stage or variant that is stored under `label`, among all the stages' `labels`."""
    if label == Stage.TRAINED_SHAPE.label:
        return "source model at its own size"
    if label == Stage.SOURCE.label and Stage.TRAINED_SHAPE.label in labels:
        return f"source model at {size.height}×{size.width}"
    return label


def _gap(change: Change, other: str) -> str:
    points = round(change.value or 0, 2)
    gap = "level with"
    if points:
        gap = f"{abs(points):.2f} points {'above' if points > 0 else 'below'}"
    if change.low is None or change.high is None or round(change.low, 2) == round(change.high, 2):
        return f"{gap} the {other}"
    return f"{gap} the {other} (95% interval of the change: {signed_range(change.low, change.high)})"
