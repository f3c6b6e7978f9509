"""The one training loop."""

import copy
import json
import logging
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import chain, islice
from pathlib import Path

import torch

from edgedet.core.errors import EdgedetError, counted
from edgedet.core.logging import progress_bar
from edgedet.core.media.images import write_image
from edgedet.core.outputs import own_file, updating
from edgedet.core.recipe import TrainSpec
from edgedet.data.dataset import Sample
from edgedet.data.input_size import fitted_size
from edgedet.metrics.scoring import sample_sheet, score
from edgedet.models.checkpoint import Checkpoint, read_checkpoint, read_tensors, save_tensors
from edgedet.models.network import Network, to_network_input
from edgedet.models.norms import fused_norms, unfuse
from edgedet.models.torch_backend import torch_pipeline
from edgedet.training.hardware import Hardware
from edgedet.training.loader import Batch, TrainingImages, batches
from edgedet.training.records import History, draw_batch, draw_curves, log_epoch
from edgedet.training.schedule import Schedule
from edgedet.training.trainer import Trainer

logger = logging.getLogger(__name__)

BEST = "best.safetensors"
STATE = "resume.safetensors"
_NOISE = 15.0  # points of mAP over the root of the tuning images: about twice what luck puts between two epochs


@dataclass(frozen=True)
class TrainingRun:
    start: Checkpoint
    spec: TrainSpec
    train: Sequence[Sample]
    tuning: Sequence[Sample]
    folder: Path  # claimed by the caller
    hardware: Hardware
    teacher: Network | None = None
    # A fine-tuning starts near its best, so the epoch that leads on the tuning split is only the luckiest.
    # Such a run never stops early either.
    keeps_last_epoch: bool = False


def fit(run: TrainingRun) -> Checkpoint:
    """Train, or go on from the last whole epoch in the run's folder. Returns the kept epoch's weights."""
    hardware = run.hardware
    schedule = Schedule.fit(run.spec, len(run.train), hardware.processes)
    images = TrainingImages(run.train, schedule, run.start.info.model.enhance, run.start.info.pixel_range)
    network = copy.deepcopy(run.start.network)  # the caller may go on to prune or score its own
    prepare_norms(network, images, hardware.device)
    trainer = Trainer(network, run.spec, hardware, run.teacher)
    history = _resume(run, trainer)
    first = len(history) + 1
    logger.info(
        f"Training on {len(run.train)} images ({len(run.tuning)} more held out for tuning): "
        f"{counted(schedule.epochs, 'epoch')}, batch {schedule.batch * schedule.accumulate * hardware.processes}, "
        f"{hardware.device}"
    )
    stream = batches(images, first, hardware.device, hardware.rank, hardware.processes)
    if first == 1 and hardware.rank == 0:
        example = next(stream)
        with updating(run.folder) as staging:
            draw_batch(staging / "batch.jpg", example, run.start.info.class_names)
        stream = chain([example], stream)

    with progress_bar() as bar:
        steps = schedule.steps_per_epoch
        task = bar.add_task("Training", total=schedule.steps, completed=len(history) * steps)
        while len(history) < schedule.epochs and not _stops_early(run, history, schedule):
            epoch, started = len(history) + 1, time.perf_counter()
            losses = []
            for step_losses in _steps(trainer, stream, schedule, epoch):
                losses.append(torch.stack(list(step_losses.values())))
                bar.advance(task)
            means = hardware.mean(torch.stack(losses).mean(0)).tolist()
            if not (all(map(math.isfinite, means)) and _finite(trainer)):
                kept = f"the checkpoints of epoch {epoch - 1} are intact" if history else "nothing was saved"
                raise EdgedetError(f"the loss became non-finite in epoch {epoch}, and {kept}: lower train.lr")
            row = {"epoch": epoch, "lr": schedule.learning_rate(epoch * steps - 1)}
            row |= {f"loss/{name}": mean for name, mean in zip(step_losses, means, strict=True)}
            if hardware.rank == 0:
                _finish_epoch(run, trainer, schedule, [*history, row], started)
            history.append(hardware.from_first(row))
    if len(history) < schedule.epochs:
        logger.info(f"Stopped early: no gain on the tuning split in {schedule.patience} epochs")
    return _conclude(run, history) if hardware.rank == 0 else run.start


def saved_checkpoint(folder: Path, name: str) -> Path:
    """The file of a checkpoint that the run in `folder` has saved."""
    path = own_file(folder, name)
    if path is None:
        raise EdgedetError(f"{folder / name} is gone, and the run needs it: restore it, or start the run afresh")
    return path


def prepare_norms(network: Network, images: TrainingImages, device: torch.device) -> None:
    """A model from a fused file has no statistics in its batch norms, and training would undo it at the first step."""
    if fused_norms(network):
        first_batch = next(batches(images, 1, device, rank=0, processes=1))
        unfuse(network.to(device), to_network_input(first_batch.images.to(device)))


def _steps(
    trainer: Trainer, stream: Iterator[Batch], schedule: Schedule, epoch: int
) -> Iterator[dict[str, torch.Tensor]]:
    torch.manual_seed(schedule.spec.seed * 100_000 + epoch)
    for step in range((epoch - 1) * schedule.steps_per_epoch, epoch * schedule.steps_per_epoch):
        yield trainer.update(list(islice(stream, schedule.accumulate)), step, schedule.learning_rate(step))


def _finite(trainer: Trainer) -> bool:
    return bool(torch.stack([tensor.sum() for tensor in trainer.ema.network.state_dict().values()]).isfinite().all())


def _resume(run: TrainingRun, trainer: Trainer) -> History:
    state_file = own_file(run.folder, STATE)
    if state_file is None:
        return []
    tensors, history = read_tensors(state_file)
    trainer.restore(tensors)
    logger.info(f"Resuming after epoch {len(history)}")
    return history


def _finish_epoch(run: TrainingRun, trainer: Trainer, schedule: Schedule, history: History, started: float) -> None:
    """Complete the last row of `history`, and save. The state goes last, as it marks the epoch as done."""
    row, epoch = history[-1], len(history)
    total_loss = sum(value for key, value in row.items() if key.startswith("loss/"))
    line = f"Epoch {epoch}/{schedule.epochs}: loss {total_loss:.3f}"
    if schedule.evaluates(epoch):
        averaged = replace(run.start, network=trainer.ema.network)
        size = fitted_size(averaged.info.imgsz, run.tuning)
        pipeline = torch_pipeline(averaged, *size, batch=min(4, len(run.tuning)), tile=run.spec.tile)
        accuracy = score(pipeline, run.tuning)
        row |= {"tuning/map": accuracy.map or 0, "tuning/map50": accuracy.map50 or 0}
        line += f", tuning mAP {row['tuning/map']:.1f}, mAP50 {row['tuning/map50']:.1f}"
        if _keeps_latest_epoch(run, history):
            with updating(run.folder) as staging:
                averaged.with_info(training=run.spec, epochs=run.start.info.epochs + epoch).save(staging / BEST)
    row["seconds"] = time.perf_counter() - started
    with updating(run.folder) as staging:
        log_epoch(staging, history)
    with updating(run.folder) as staging:
        save_tensors(staging / STATE, trainer.state(), json.dumps(history))
    left = (schedule.epochs - epoch) * statistics.mean(done["seconds"] for done in history)
    logger.info(f"{line}, {row['seconds']:.0f} s, {timedelta(seconds=round(left))} left")


def _best_epoch(history: History, slack: float = 0.0) -> int:
    """The latest within `slack` of the best, so that a run with nothing to score keeps its last epoch."""
    scores = {int(row["epoch"]): row["tuning/map"] for row in history if "tuning/map" in row}
    least = max(scores.values(), default=0) - slack
    return max((epoch for epoch, points in scores.items() if points >= least), default=len(history))


def _keeps_latest_epoch(run: TrainingRun, history: History) -> bool:
    if run.keeps_last_epoch:
        return True
    # Later epochs have the lower rate, and are better than a small split can show. A lucky early one must not win.
    noise = _NOISE / math.sqrt(len(run.tuning))
    return _best_epoch(history, slack=noise) == len(history)


def _stops_early(run: TrainingRun, history: History, schedule: Schedule) -> bool:
    return not run.keeps_last_epoch and len(history) - _best_epoch(history) >= schedule.patience


def _conclude(run: TrainingRun, history: History) -> Checkpoint:
    best = read_checkpoint(saved_checkpoint(run.folder, BEST))
    if not run.keeps_last_epoch:
        epoch = best.info.epochs - run.start.info.epochs
        logger.info(f"Kept epoch {epoch}, the last that scored within noise of the best on the tuning split")
    best.network.to(run.hardware.device)
    pipeline = torch_pipeline(best, *fitted_size(best.info.imgsz, run.tuning), tile=run.spec.tile)
    with updating(run.folder) as staging:
        draw_curves(staging / "curves.png", history)
        write_image(staging / "predictions.jpg", sample_sheet(pipeline, run.tuning))
    return best
