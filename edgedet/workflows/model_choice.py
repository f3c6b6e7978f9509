"""The export stages of `build`: bundles each candidate, judges it against the dense model, and chooses which ships."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from edgedet.bench.parity.references import simulated_pipeline, stage_detections
from edgedet.bench.result import BuildInfo, BuiltModel
from edgedet.bench.speed.timing import time_variants
from edgedet.core.bundle import Bundle, Stage, Variant
from edgedet.core.errors import BudgetMissedError, EdgedetError, parameter, unknown_name
from edgedet.core.files import sha256
from edgedet.core.outputs import claimed, output_folder
from edgedet.core.schema import Schema
from edgedet.core.target import Target
from edgedet.data.dataset import Dataset
from edgedet.data.input_size import fitted_size
from edgedet.export.bundling import Exported, ExportOptions, write_bundle
from edgedet.export.validation import FASTEST_FIRST, first_choice
from edgedet.metrics.budget import Baseline, Budget
from edgedet.metrics.scoring import float_pipeline
from edgedet.metrics.views import Views, judging_images
from edgedet.models.checkpoint import Checkpoint, read_checkpoint
from edgedet.models.torch_backend import choose_device, torch_pipeline
from edgedet.pruning.cost import gflops
from edgedet.runtime.backends.table import runs_on_this_cpu
from edgedet.runtime.pipeline import Pipeline
from edgedet.runtime.selection import open_variant
from edgedet.workflows.shared.exporting import export_images, quick_pipeline, traced
from edgedet.workflows.shared.results import PruneResult, TrainResult
from edgedet.workflows.shared.runs import begin, code_digest, dataset_digest, finish, recorded, stage_folder, update

DENSE = "dense"  # the name of the candidate that is not pruned
_MEASURABLY_FASTER = 1.05
_RACE_SECONDS = 1.5


class Assessment(Schema):
    """The result of a candidate's export stage."""

    input: str
    parameters: int
    gflops: float
    variant: Variant | None = None  # its fastest on the first target. None if it has no bundle
    deployed_map: float | None = None  # of that variant, on the validation split
    tuning_drop: float | None = None  # of that variant, from the dense model
    objection: str | None = None  # for output: why it may not ship unasked


@dataclass(frozen=True)
class Candidate:
    name: str
    model: TrainResult
    folder: Path  # of its export stage
    assessment: Assessment

    @property
    def bundle(self) -> Bundle:
        return Bundle.open(self.folder / "bundle")


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    reason: str
    build: BuildInfo


class ModelChooser:
    """Exports the `dense` model and the pruned ones that are added. A stage that is already done is only read."""

    def __init__(
        self,
        recipe_name: str,
        dense: TrainResult,
        dataset: Dataset,
        *,
        options: ExportOptions,
        out: Path,
        device: str | None,
    ) -> None:
        self._recipe_name, self._dataset, self._options = recipe_name, dataset, options
        self._out, self._device = out, device
        self._dense_result = dense
        self._dense_model = self._read(dense)
        self._images = export_images(self._dense_model, dataset)
        self._dense = self._export_stage(DENSE, dense, options)
        self._pruned: list[Candidate] = []

    def add(self, name: str, pruned: PruneResult) -> Candidate:
        self._pruned.append(self._export_stage(name, pruned, self._options))
        return self._pruned[-1]

    def choose(self, ship: str | None, skipped: str | None) -> Choice:
        """The candidate named `ship`, or else the fastest that there is no objection to.

        `skipped` says why there are no pruned ones, if there are none.
        """
        candidates = {candidate.name: candidate for candidate in (self._dense, *self._pruned)}
        if ship is not None and ship not in candidates:
            if skipped:
                raise EdgedetError(
                    f"there is only the {DENSE} model for {parameter('ship')}: {skipped}. "
                    "For a model of an earlier build, give that build's options too"
                )
            raise unknown_name(f"model for {parameter('ship')}", ship, candidates)
        described = self._described(list(candidates.values()))
        allowed = [model for model in described if model.objection is None]
        best = max(allowed, key=lambda model: model.speedup or 0)
        shipped = candidates[ship or best.name]

        if ship:
            why = f"it was asked for, and {skipped}" if skipped else "it was asked for"
            if shipped.assessment.objection:
                shipped = self._export_stage(ship, shipped.model, replace(self._options, may_veto=False), insist=True)
        elif shipped is self._dense:
            why = skipped or "every pruned one was rejected"
        else:
            drop = best.tuning_drop or 0
            change = f"{'loses' if drop > 0 else 'gains'} {abs(drop):.2f} points on training images"
            basis = f" ({self._speed_basis})" if self._speed_basis else ""
            why = f"it is {best.speedup:.2f}× as fast as the dense one{basis}, and {change}"
        models = [model.model_copy(update={"ships": model.name == shipped.name}) for model in described]
        build = BuildInfo(recipe=self._recipe_name, models=models, speed_basis=self._speed_basis)
        return Choice(shipped, f"The {shipped.name} model ships: {why}.", build)

    @property
    def _target(self) -> Target:
        return self._options.targets[0]

    @property
    def _speed_basis(self) -> str | None:
        """Where the speed-ups come from, if not from a race on this machine."""
        bases = [each.model.speed.basis for each in self._pruned if isinstance(each.model, PruneResult)]
        return bases[0] if bases and not self._target.local else None

    def _described(self, candidates: Sequence[Candidate]) -> list[BuiltModel]:
        latencies = self._race(candidates) if self._target.local else {}
        described = []
        for candidate in candidates:
            assessment, latency_ms = candidate.assessment, latencies.get(candidate.name)
            speedup = None
            if latency_ms:
                speedup = latencies[DENSE] / latency_ms
            elif not self._target.local:
                speedup = candidate.model.speed.speedup if isinstance(candidate.model, PruneResult) else 1.0
            objection = assessment.objection
            if candidate is not self._dense and not objection and speedup and speedup < _MEASURABLY_FASTER:
                objection = f"it runs at only {speedup:.2f}× the dense model's speed"
            described.append(
                BuiltModel(
                    **assessment.model_dump(exclude={"variant", "objection"}),
                    name=candidate.name,
                    ships=False,
                    map=candidate.model.validation.map,
                    variant=assessment.variant.name if assessment.variant else None,
                    latency_ms=latency_ms,
                    speedup=speedup,
                    objection=objection,
                )
            )
        return described

    def _race(self, candidates: Sequence[Candidate]) -> dict[str, float]:
        """Median milliseconds by name. They are kept, so that building again does not choose anew by timing noise."""
        entries = {each.name: (each.bundle, each.assessment.variant) for each in candidates if each.assessment.variant}
        field = {name: bundle.digest for name, (bundle, _) in entries.items()}
        earlier = recorded(self._out, "race")
        if earlier and earlier["bundles"] == field:
            return dict(earlier["ms"])
        frames = [sample.path for sample in self._images.calibration]
        timings = time_variants(list(entries.values()), frames, _RACE_SECONDS)
        latencies = {name: timing.total.p50 for name, timing in zip(entries, timings, strict=True)}
        update(self._out, race={"bundles": field, "ms": latencies})
        return latencies

    def _export_stage(self, name: str, model: TrainResult, options: ExportOptions, insist: bool = False) -> Candidate:
        """Unless the caller `insist`s on it, a pruned model that gives no bundle is only rejected."""
        inputs = {
            "models": [sha256(self._dense_result.checkpoint), sha256(model.checkpoint)],
            "data": dataset_digest(self._dataset),
            "name": self._recipe_name,
            "max_drop": options.max_drop,
            "may_veto": options.may_veto,
            "calibration": options.profile,
            "targets": list(options.targets),
            "code": code_digest(),
        }
        folder = stage_folder(self._out, "export", inputs)
        with claimed(folder):
            stored = begin(folder, "export", inputs)
            if not stored:
                stored = self._assess(name, model, options, folder / "bundle", insist).model_dump(mode="json")
                finish(folder, stored)
        return Candidate(name, model, folder, Assessment(**stored))

    def _assess(self, name: str, result: TrainResult, options: ExportOptions, folder: Path, insist: bool) -> Assessment:
        is_dense = name == DENSE
        model = self._dense_model if is_dense else self._read(result)
        height, width = self._size_of(model)
        assessment = Assessment(
            input=f"{height}×{width}",
            parameters=sum(parameter.numel() for parameter in model.network.parameters()),
            gflops=gflops(model.network, (height, width)),
        )
        try:
            _, validation = self._write_bundle(model, options, folder)
        except BudgetMissedError:
            if is_dense or insist:
                raise
            return assessment.model_copy(update={"objection": "none of its graphs keeps to the budget"})

        bundle = Bundle.open(folder)
        variants = bundle.manifest.variants
        variant = first_choice(variants, self._target) if is_dense else _fastest(variants, self._target)
        figures: dict[str, object] = {"variant": variant}
        dense_map = validation.accuracies[Stage.DENSE.label].map if validation else None
        if variant and variant.validation_drop is not None and dense_map is not None:
            figures["deployed_map"] = dense_map - variant.validation_drop
        if not is_dense:
            figures["tuning_drop"], breach = self._judge(bundle, variant) if variant else (None, None)
            figures["objection"] = breach or objection_to_pruned(
                self._dense.bundle.manifest.variants, variants, options
            )
        return assessment.model_copy(update=figures)

    def _write_bundle(self, model: Checkpoint, options: ExportOptions, folder: Path) -> Exported:
        """Validation counts from the dense model. INT8's own choices count from the model that they change."""
        size, dense_size = self._size_of(model), self._size_of(self._dense_model)
        source = traced(self._recipe_name, model, size, labelled=self._images.calibration)
        stages = {Stage.DENSE: torch_pipeline(self._dense_model, *dense_size)}
        budget = None
        if model is not self._dense_model:
            if size != dense_size:
                stages[Stage.RESIZED] = torch_pipeline(self._dense_model, *size)
            stages[Stage.PRUNED] = torch_pipeline(model, *size)
            dense_detections = stage_detections(self._dense.bundle, self._images.validation)[Stage.DENSE]
            source = replace(source, scored_stages={Stage.DENSE: dense_detections})
            in_float = quick_pipeline(model, size, self._images.calibration).with_tile(source.tile)
            budget = Budget(in_float, self._images.tuning, spare=self._images.calibration, max_drop=options.max_drop)
        with output_folder(folder, "export", overwrite=True) as output:
            return write_bundle(replace(source, stages=stages), self._images, options, output.staging, budget=budget)

    def _judge(self, bundle: Bundle, variant: Variant) -> tuple[float | None, str | None]:
        """The points that a pruned model's variant loses from the dense model, and any breach in words."""
        baseline = self._baseline
        own_evidence = baseline.map_evidence(baseline.source)
        if not own_evidence.acceptable:
            return None, f"there is too little evidence for it ({own_evidence.conclusion()})"
        with closing(self._open(bundle, variant)) as pipeline:
            judgement = baseline.judge(self._views.detect(pipeline))
        if judgement.breach is None:
            return judgement.drop, None
        if judgement.drop <= self._options.max_drop:  # it is a class, small objects or recall that lost too much
            return judgement.drop, f"{judgement.breach} on training images"
        loss = f"mAP fell by {judgement.drop:.2f} points on training images"
        return judgement.drop, f"{loss}, over the budget of {self._options.max_drop:g}"

    def _open(self, bundle: Bundle, variant: Variant) -> Pipeline:
        """The variant itself, or else the nearest thing to it that runs here."""
        tile = self._dense_result.tile
        if runs_on_this_cpu(variant.backend):
            return open_variant(bundle, variant, tile=tile)
        if variant.graph.endswith(".onnx"):
            return simulated_pipeline(bundle, variant, tile)
        return float_pipeline(bundle, tile)

    @cached_property
    def _views(self) -> Views:
        training = self._dense_model.info.training
        samples = judging_images(self._dataset.split("train"))
        return Views(samples, mirror=bool(training and training.augment.mirror))

    @cached_property
    def _baseline(self) -> Baseline:
        views = self._views
        with closing(float_pipeline(self._dense.bundle, self._dense_result.tile)) as dense:
            found = views.detect(dense)
        class_names = self._dense_model.info.class_names
        return Baseline(views.samples, found, class_names, max_drop=self._options.max_drop, views=views.of_each)

    def _read(self, result: TrainResult) -> Checkpoint:
        model = read_checkpoint(result.checkpoint)
        model.network.to(choose_device(self._device))  # which is where INT8 fine-tuning runs
        return model

    def _size_of(self, model: Checkpoint) -> tuple[int, int]:
        return fitted_size(model.info.imgsz, self._dataset.split("train"))


def _fastest(variants: Sequence[Variant], target: Target) -> Variant | None:
    """The variant that a target would take if validation had vetoed none."""
    chosen = first_choice([variant.model_copy(update={"vetoed": False}) for variant in variants], target)
    return next((variant for variant in variants if chosen and variant.name == chosen.name), None)


def objection_to_pruned(dense: Sequence[Variant], pruned: Sequence[Variant], options: ExportOptions) -> str | None:
    """Why some target is better served by the dense bundle's variants than by the pruned one's, in words."""
    for index, target in enumerate(options.targets):
        # The first target's fastest variant is the one that is judged and timed, so no other may stand in for it.
        ours = first_choice(pruned, target) if index else _fastest(pruned, target)
        theirs = first_choice(dense, target)
        if ours is None:
            return f"none of its graphs for {target.name} keeps to the budget"
        if ours.vetoed:
            return (
                f"it loses {ours.validation_drop:.2f} points on the validation split, "
                f"over the budget of {options.max_drop:g}"
            )
        # A speed-up that is not raced here holds only between graphs of one precision.
        is_raced = index == 0 and target.local
        is_wider = theirs and FASTEST_FIRST.index(ours.precision) > FASTEST_FIRST.index(theirs.precision)
        if theirs and is_wider and not is_raced:
            return (
                f"on {target.name} it keeps to the budget only in {ours.precision.upper()}, "
                f"and the dense model in {theirs.precision.upper()}"
            )
    return None
