"""Writes a bundle: each target's graphs, validated and ranked, with the source model's detections beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import onnx

from edgedet.core.bundle import CALIBRATION_RECORD, FLOAT_GRAPH, Bundle, Manifest, Stage, Variant
from edgedet.core.contract import Contract, Origin
from edgedet.core.detections import Detections
from edgedet.core.errors import BudgetMissedError, EdgedetError, counted, parameter
from edgedet.core.media.images import read_image
from edgedet.core.target import Precision, Target
from edgedet.data.dataset import Sample
from edgedet.export.planning import plan_variants
from edgedet.export.quantization.calibrator import Calibrator, Retrain
from edgedet.export.quantization.placement import integer_share
from edgedet.export.quantization.profile import CalibrationProfile
from edgedet.export.stages import Stages, write_references
from edgedet.export.targets.base import Artifact, Lowering, UnsupportedGraphError
from edgedet.export.targets.table import LOWERINGS
from edgedet.export.validation import Validation, ValidationSummary
from edgedet.metrics.budget import Budget
from edgedet.runtime.backends.table import is_available, runs_on_this_cpu
from edgedet.runtime.pipeline import Pipeline
from edgedet.runtime.selection import rank_variants

_RANKING_FRAMES = 4
_MODEL_LABELLED = (
    "INT8 was judged on model-labelled images, as the data's own labels are absent or too few, "
    "or the model scores too little on them."
)
_TILED = "INT8 was judged with tiles of {tile} px, as in training. The validation figures are of whole images."


@dataclass(frozen=True)
class ExportModel:
    """A model to export. `stages` are the models it came from, and the budget counts from the first."""

    name: str
    graph: onnx.ModelProto
    contract: Contract
    origin: Origin
    stages: Mapping[Stage, Pipeline]
    retrain: Retrain | None = None
    scored_stages: Mapping[Stage, list[Detections]] = field(default_factory=dict)  # on the validation images, if known
    tile: int | None = None  # that it was trained on. INT8 is then calibrated and judged on tiles too


@dataclass(frozen=True)
class ExportImages:
    calibration: Sequence[Sample] = ()
    tuning: Sequence[Sample] = ()
    validation: Sequence[Sample] = ()
    imported: bool = False  # whether the split is that of a model trained elsewhere


@dataclass(frozen=True)
class ExportOptions:
    targets: Sequence[Target]
    profile: CalibrationProfile
    max_drop: float
    precision: Precision | None = None  # None: each that the targets allow
    notes: list[str] = field(default_factory=list)
    may_veto: bool = True  # False where the user has asked for this model, whatever it loses
    timing_only: bool = False  # the bundle will be timed and thrown away, so its accuracy is worth no work


class Exported(NamedTuple):
    bundle: Bundle
    validation: ValidationSummary | None  # None with no validation images


def write_bundle(
    source: ExportModel, images: ExportImages, options: ExportOptions, folder: Path, budget: Budget | None = None
) -> Exported:
    """Fill an empty folder. With no tuning images, INT8 graphs are written unjudged.

    Exports that count from the same first stage can share a `budget`, which then scores that stage only once.
    """
    onnx.save(source.graph, folder / FLOAT_GRAPH)
    planned = plan_variants(options.targets, options.precision, has_images=bool(images.calibration))
    earlier = Stages(
        source.stages,
        source.graph,
        source.contract,
        training=images.calibration,
        validation=images.validation,
        known=source.scored_stages,
    )
    writer = _VariantWriter(source, earlier, images=images, options=options, folder=folder, budget=budget)
    with earlier.scoring_meanwhile():
        variants, notes = writer.write_all(planned)
    stages = earlier.detections() if images.validation else {}
    manifest = Manifest(
        name=source.name,
        contract=source.contract,
        origin=source.origin,
        targets=[target.name for target in options.targets],
        max_drop=options.max_drop,
        imported=images.imported,
        variants=variants,
        references=write_references(stages, images.validation, folder),
    )
    draft = Bundle.seal(folder, manifest)
    variants = _ranked(draft, options.targets, images.calibration)
    summary = None
    if stages:
        validation = Validation(draft, writer.artifacts, samples=images.validation, stages=stages)
        variants = [validation.judged(variant, options.may_veto) for variant in variants]
        variants.sort(key=lambda variant: variant.vetoed)
        notes += [validation.veto_note(variant) for variant in variants if variant.vetoed]
        summary = validation.summary(variants, options.targets)
    manifest = manifest.model_copy(update={"variants": variants, "notes": notes + options.notes})
    return Exported(Bundle.seal(folder, manifest), summary)


def _ranked(bundle: Bundle, targets: Sequence[Target], samples: Sequence[Sample]) -> list[Variant]:
    """The variants for this machine, fastest first, and then the others."""
    variants = bundle.manifest.variants
    local = {runtime for target in targets if target.local for runtime in target.runtimes}
    timed = [variant for variant in variants if variant.backend in local and is_available(variant.backend)]
    if len(timed) < 2:
        return variants
    frames = [read_image(sample.path) for sample in samples[:_RANKING_FRAMES]]
    untimed = [variant for variant in variants if variant not in timed]
    return rank_variants(bundle, timed, frames) + untimed


class _VariantWriter:
    """Lowers the planned variants into a bundle's folder, and notes why any is left out."""

    def __init__(
        self,
        source: ExportModel,
        stages: Stages,
        *,
        images: ExportImages,
        options: ExportOptions,
        folder: Path,
        budget: Budget | None,
    ) -> None:
        self.artifacts: dict[str, Artifact] = {}  # by the name of each variant that was written
        self._given_budget = budget
        self._source = source
        self._stages = stages
        self._images = images
        self._options = options
        self._folder = folder
        self._notes: list[str] = []
        self._budget_misses: list[str] = []

    def write_all(self, planned: list[Variant]) -> tuple[list[Variant], list[str]]:
        """The variants that their back ends can take and that keep to the budget, float ones first, and the notes."""
        variants = []
        for variant in sorted(planned, key=lambda variant: variant.precision == "int8"):
            lowering = LOWERINGS[variant.backend]
            write = self._write_int8 if variant.precision == "int8" else self._write_float
            try:
                lowering.check(self._source.graph, variant.precision, self._source.contract)
                written = write(variant, lowering)
            except UnsupportedGraphError as reason:
                self._notes.append(f"{variant.name} was left out: {reason}.")
                continue
            if written:
                variants.append(written)
        was_judged = any(variant.tuning_drop is not None for variant in variants)
        if was_judged and self._budget and self._budget.tile:
            self._notes.insert(0, _TILED.format(tile=self._budget.tile))
        if was_judged and self._budget and self._budget.model_labelled:
            self._notes.insert(0, _MODEL_LABELLED)
        if variants:
            return variants, self._notes
        if self._budget_misses:
            raise BudgetMissedError(self._budget_misses[0])
        raise EdgedetError(f"{self._notes[0]} Choose another precision, target or model")

    def _write_float(self, variant: Variant, lowering: Lowering) -> Variant:
        artifact = lowering.lower(self._source.graph, variant.precision, self._source.contract, self._options.targets)
        return self._store(variant, artifact)

    def _write_int8(self, variant: Variant, lowering: Lowering) -> Variant | None:
        targets = self._options.targets
        if self._budget and not self._budget.can_judge:
            reason = f"there is too little evidence for it, as {self._budget.shortage()}"
            self._leave_out(variant, reason, remedy="Give more images with objects in them")
            return None
        if self._options.timing_only:
            graph = self._calibrator.timing_graph(lowering, targets)
        else:
            graph = self._calibrator.int8_graph(lowering, self._budget, targets=targets, retrain=self._source.retrain)
        (self._folder / CALIBRATION_RECORD).write_text(self._calibrator.record.model_dump_json(), encoding="utf-8")

        simulated = self._budget is not None and not runs_on_this_cpu(variant.backend)
        if graph.judgement and graph.judgement.breach:
            basis = " (simulated)" if simulated else ""
            reason = f"at best, {graph.judgement.breach} on the tuning split{basis}"
            self._leave_out(variant, reason, remedy=f"Raise {parameter('max_drop')}")
            return None
        if graph.change:
            self._notes.append(f"{variant.name} {graph.change}.")
        share = integer_share(self._calibrator.graph, lowering.rules, keep_float=graph.float_layers)
        if graph.float_layers:
            kept = counted(len(graph.float_layers), "layer")
            self._notes.append(
                f"{variant.name} keeps {kept} in float, and does {share:.0%} of its multiply-adds in INT8."
            )
        judged = {
            "float_layers": graph.float_layers,
            "int8_share": round(share, 4),
            "tuning_drop": graph.judgement.drop if graph.judgement else None,
            "simulated": simulated,
        }
        return self._store(variant.model_copy(update=judged), graph.artifact)

    def _leave_out(self, variant: Variant, reason: str, remedy: str) -> None:
        self._notes.append(f"{variant.name} was left out: {reason}.")
        self._budget_misses.append(f"{self._notes[-1]} {remedy}, or allow float")

    def _store(self, variant: Variant, artifact: Artifact) -> Variant:
        self.artifacts[variant.name] = artifact
        (self._folder / artifact.file_name).write_bytes(artifact.content)
        return variant.model_copy(update={"graph": artifact.file_name, "output_form": artifact.output_form})

    @cached_property
    def _calibrator(self) -> Calibrator:
        source, paths = self._source, [sample.path for sample in self._images.calibration]
        return Calibrator(source.graph, source.contract, images=paths, profile=self._options.profile, tile=source.tile)

    @cached_property
    def _budget(self) -> Budget | None:
        images = self._images
        if self._given_budget or not images.tuning:
            return self._given_budget
        first_stage = self._stages.first.with_tile(self._source.tile)
        return Budget(first_stage, tuning=images.tuning, spare=images.calibration, max_drop=self._options.max_drop)
