"""`edgedet prune`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from edgedet.core.errors import EdgedetError
from edgedet.core.files import read_json, sha256
from edgedet.core.latency import LatencyTable
from edgedet.core.profiles import Target
from edgedet.core.progress import note
from edgedet.core.recipe import PruneSpec, TrainSpec
from edgedet.core.schema import validate_stored
from edgedet.data.dataset import Dataset, Sample
from edgedet.data.input_size import fitted_size
from edgedet.data.splits import tuning_split
from edgedet.export.probes import network_digest
from edgedet.models.checkpoint import Checkpoint, read_checkpoint
from edgedet.models.tracing import trace
from edgedet.pruning.cost import CostModel, gflops
from edgedet.pruning.search import Pruner
from edgedet.training.hardware import open_hardware
from edgedet.training.loader import TrainingPictures, batches
from edgedet.training.loop import Run, fit
from edgedet.training.schedule import Schedule
from edgedet.workflows.models import open_checkpoint
from edgedet.workflows.profile import measure_table
from edgedet.workflows.runs import claim, dataset_digest, recorded, update
from edgedet.workflows.stopwatch import race, timing_bundle
from edgedet.workflows.train import conclude

_CUT = "cut.safetensors"
_CONFIRMATIONS = 6
_MARGIN = 0.01  # of the time, so that a goal that was just met does not hang on timing noise
_LEAST_SHARE = 0.1
_FINE_TUNING_RATE = 0.4


@dataclass(frozen=True)
class Goal:
    spec: PruneSpec
    target: Target
    table: Path | None = None


@dataclass(frozen=True)
class Speed:
    """What the cut achieved, end to end."""

    basis: str
    speedup: float
    latency_ms: float | None
    met: bool


def prune(
    model: Path, dataset: Dataset, goal: Goal, out: Path, device: str | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Cut a model to a speed goal, then fine-tune it with the source as teacher, to `out/best.safetensors`."""
    source = open_checkpoint(model)
    names = source.info.class_names
    if set(dataset.class_names) < set(names):  # fine-tuning would unlearn the classes that have no labels
        source = source.with_classes(dataset.class_names)
    dataset = dataset.for_model(source.info.class_names)
    fitting, tuning = tuning_split(dataset.split("train"))
    spec = fine_tuning_spec(source, goal.spec, len(fitting))
    table = validate_stored(LatencyTable, read_json(goal.table), goal.table) if goal.table else None
    if goal.spec.latency_ms and not (table or goal.target.local):
        raise EdgedetError(f"--latency-ms for {goal.target.name} needs --latency-table: run `edgedet profile` on it")
    inputs = {
        "model": sha256(model),
        "data": dataset_digest(dataset),
        "goal": [goal.spec.model_dump(), goal.target.model_dump(), goal.table and sha256(goal.table)],
    }
    with open_hardware(device, alone=True) as hardware:
        if done := claim(out, "prune", inputs, overwrite):
            return done
        source.network.to(hardware.device)
        size = fitted_size(source.info.imgsz, dataset.split("train"))
        if not (speed := recorded(out, "speed")):
            cut, achieved = _cut(source, spec, size, fitting, goal, table)
            cut.save(out / _CUT)
            update(out, speed=(speed := asdict(achieved)))
        best = fit(Run(read_checkpoint(out / _CUT), spec, fitting, tuning, out, hardware, teacher=source.network))
        best.network.to(hardware.device)
        details = {
            "speed": speed,
            "parameters": [sum(p.numel() for p in c.network.parameters()) for c in (source, best)],
            "gflops": [gflops(c.network, size) for c in (source, best)],
        }
        result = conclude(out, best, dataset, details)
    (out / _CUT).unlink()
    return result


def fine_tuning_spec(source: Checkpoint, spec: PruneSpec, images: int) -> TrainSpec:
    """The model's own training settings at a gentler rate, by default for half as many epochs."""
    trained = source.info.training or TrainSpec(imgsz=source.info.imgsz)
    changes = {
        "epochs": spec.epochs or max(1, Schedule.fit(trained, images).epochs // 2),
        "lr": trained.lr * _FINE_TUNING_RATE,
        "warmup_epochs": None,
        "warmup_iterations": None,
        "seed": trained.seed + 1,
    }
    return trained.model_copy(update=changes)


def _cut(
    source: Checkpoint,
    spec: TrainSpec,
    size: tuple[int, int],
    samples: list[Sample],
    goal: Goal,
    table: LatencyTable | None,
) -> tuple[Checkpoint, Speed]:
    torch.manual_seed(spec.seed)
    endless = Schedule.fit(spec.model_copy(update={"epochs": 1_000_000, "batch": 8, "workers": 0}), len(samples))
    pictures = TrainingPictures(samples, endless, source.info.model.enhance)
    stream = batches(pictures, 1, next(source.network.parameters()).device, 0, 1)

    def pruner(cost: CostModel) -> Pruner:
        return Pruner(source, spec, size, cost, stream)

    alignment = goal.target.channel_alignment
    if table:
        if table.network != network_digest(trace(source.network, source.contract(*size).input)):
            raise EdgedetError(f"{goal.table} was measured on another model or input size: profile this one's bundle")
        search, rest = pruner(CostModel.fit(table.probes, alignment)), table.total_ms - table.inference_ms
        wanted = goal.spec.latency_ms or table.total_ms / goal.spec.speedup
        search.shrink(max(_LEAST_SHARE, (wanted - rest) / table.inference_ms))
        ms = rest + search.share * table.inference_ms
        return search.checkpoint, Speed(
            f"predicted from the table of {table.machine}", table.total_ms / ms, ms, ms <= wanted
        )
    if not goal.target.local:
        search = pruner(CostModel.from_flops(alignment))
        search.shrink(1 / goal.spec.speedup)
        return search.checkpoint, Speed(
            "an estimate from aligned FLOPs", 1 / search.share, None, search.share * goal.spec.speedup <= 1
        )

    with timing_bundle(source, goal.target, size, samples) as dense:
        table = measure_table(dense, [sample.path for sample in samples])
        search = pruner(CostModel.fit(table.probes, alignment))
        wanted = goal.spec.latency_ms or table.total_ms / goal.spec.speedup
        excess = (table.total_ms - wanted) / table.inference_ms
        for _ in range(_CONFIRMATIONS):
            share = search.share
            search.shrink(max(_LEAST_SHARE, share - excess - _MARGIN))
            with timing_bundle(search.checkpoint, goal.target, size, samples) as cut:
                before, after = race([dense, cut], samples)
            wanted = goal.spec.latency_ms or before.total.p50 / goal.spec.speedup
            speed = Speed(
                f"measured with {table.backend}-{table.precision}",
                before.total.p50 / after.total.p50,
                after.total.p50,
                after.total.p50 <= wanted,
            )
            note(f"Cut to {speed.latency_ms:.2f} ms, {speed.speedup:.2f}× faster")
            if speed.met or search.share >= share:
                break
            excess = (after.total.p50 - wanted) / before.inference.p50
    return search.checkpoint, speed
