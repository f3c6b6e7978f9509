"""Scores every variant of a new bundle on the validation images, and vetoes those that are over the budget."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import onnx

from edgedet.core.bundle import FLOAT_GRAPH, Bundle, Stage, Variant
from edgedet.core.detections import Detections
from edgedet.core.parallel import mapped
from edgedet.core.target import Target
from edgedet.data.dataset import Sample
from edgedet.export.targets.base import Artifact
from edgedet.export.targets.half import to_half
from edgedet.export.targets.table import LOWERINGS
from edgedet.metrics.accuracy import Accuracy
from edgedet.metrics.parity import Parity, VariantParity, simulated_name
from edgedet.metrics.scoring import detect_all
from edgedet.runtime.backends.table import runs_on_this_cpu
from edgedet.runtime.pipeline import Pipeline
from edgedet.runtime.selection import open_variant
from edgedet.runtime.streams import open_streams

FASTEST_FIRST = ("int8", "fp16", "fp32")


@dataclass(frozen=True)
class ValidationSummary:
    accuracies: dict[str, Accuracy]  # by the label of each stage, and the name of each variant with a graph of its own
    within_budget: bool | None  # of the variants that the targets take unasked
    verdict: str


class Validation:
    """`stages` are the earlier models' detections on `samples`, and `artifacts` the variants' files, by name."""

    def __init__(
        self,
        bundle: Bundle,
        artifacts: Mapping[str, Artifact],
        samples: Sequence[Sample],
        stages: Mapping[Stage, Sequence[Detections]],
    ) -> None:
        manifest = bundle.manifest
        self._parity = Parity(samples, manifest.contract, stages, manifest.max_drop, by_size=False)
        self._results: dict[str, VariantParity] = {}
        to_run: dict[tuple[str, ...], list[Variant]] = defaultdict(list)
        for variant in manifest.variants:
            runner = variant.backend if runs_on_this_cpu(variant.backend) else "simulator"
            if not _is_float_graph(variant):
                to_run[runner, variant.graph, variant.precision].append(variant)  # a GPU and a DLA share their graph

        # Each graph's metrics are worked out in another thread while the next graph runs.
        found = (_detect(bundle, first, artifacts[first.name], samples) for first, *_ in to_run.values())
        for variants, result in zip(to_run.values(), mapped(self._parity.judge, found), strict=True):
            self._results |= {variant.name: result for variant in variants}
        for variant in filter(_is_float_graph, manifest.variants):
            self._results[variant.name] = self._parity.judge_stage(Stage.FLOAT)

    def judged(self, variant: Variant, may_veto: bool) -> Variant:
        """With its verdict. A drop that is over the budget as measured vetoes it, even short of proof.

        Otherwise a bundle would deploy a graph that its own export, and every bench, reports as over the budget.
        """
        evidence = self._results[variant.name].evidence
        vetoed = may_veto and evidence.measured_within is False
        return variant.model_copy(
            update={"verdict": evidence.verdict, "validation_drop": evidence.drop, "vetoed": vetoed}
        )

    def veto_note(self, variant: Variant) -> str:
        return (
            f"{_title(variant)} runs only if asked for: it loses {variant.validation_drop:.2f} points "
            f"on validation, {self._results[variant.name].evidence.conclusion()}."
        )

    def summary(self, variants: Sequence[Variant], targets: Sequence[Target]) -> ValidationSummary:
        """For the judged and ranked `variants`."""
        accuracies = {self._parity.given_stage.label: self._parity.accuracies[self._parity.given_stage]}
        accuracies |= {stage.label: accuracy for stage, accuracy in self._parity.accuracies.items()}
        taken = {variant.name: variant for target in targets if (variant := first_choice(variants, target))}
        for variant in variants:
            if variant.name in taken or not _is_float_graph(variant):
                accuracies[_title(variant)] = self._results[variant.name].accuracy
        standings = [self._results[name].evidence.measured_within for name in taken]
        sentences = [self._parity.describe(_title(variant), self._results[name]) for name, variant in taken.items()]
        return ValidationSummary(accuracies, False if False in standings else standings[0], " ".join(sentences))


def first_choice(variants: Sequence[Variant], target: Target) -> Variant | None:
    """The variant that a target is likeliest to take: by rank, or else by precision. Vetoed ones come last."""

    def preference(variant: Variant) -> tuple[bool, bool, int, int]:
        return variant.vetoed, variant.rank is None, variant.rank or 0, FASTEST_FIRST.index(variant.precision)

    return min((variant for variant in variants if variant.backend in target.runtimes), key=preference, default=None)


def _is_float_graph(variant: Variant) -> bool:
    """Every runtime gives the same results for it, so it is scored once."""
    return variant.graph == FLOAT_GRAPH and variant.precision == "fp32"


def _title(variant: Variant) -> str:
    return variant.name if runs_on_this_cpu(variant.backend) else simulated_name(variant)


def _detect(bundle: Bundle, variant: Variant, artifact: Artifact, samples: Sequence[Sample]) -> list[Detections]:
    """With the variant's own back end if that runs on this CPU, and otherwise by simulation."""
    open_pipeline = partial(open_variant, bundle, variant)
    if not runs_on_this_cpu(variant.backend):
        open_pipeline = partial(_simulation, bundle, variant, artifact)
    batch = bundle.manifest.contract.input.batch
    with closing(open_streams(open_pipeline, images=len(samples), batch=batch)) as pipeline:
        return detect_all(pipeline, samples)


def _simulation(bundle: Bundle, variant: Variant, artifact: Artifact, threads: int | None) -> Pipeline:
    if variant.graph == FLOAT_GRAPH:  # its runtime narrows the float graph to FP16 as it loads it
        artifact = Artifact.of_graph(variant.graph, to_half(onnx.load_from_string(artifact.content)))
    return LOWERINGS[variant.backend].open(artifact, bundle.manifest.contract, threads)
