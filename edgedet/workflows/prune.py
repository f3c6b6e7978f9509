"""`edgedet prune`."""

import logging
import shutil
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from edgedet.core.class_names import match_names
from edgedet.core.errors import EdgedetError, parameter
from edgedet.core.files import sha256
from edgedet.core.outputs import claimed, remove_own_file, remove_written, updating, written_files
from edgedet.data.dataset import Dataset, Sample
from edgedet.data.frames import find_media, media_files, still_images
from edgedet.data.input_size import fitted_size
from edgedet.data.splits import tuning_split
from edgedet.metrics.accuracy import Accuracy
from edgedet.metrics.model_labels import model_labelled
from edgedet.models.checkpoint import Checkpoint, read_checkpoint
from edgedet.models.torch_backend import torch_pipeline
from edgedet.pruning.cost import gflops
from edgedet.pruning.fine_tuning import fine_tuning_spec, has_same_layers, spec_for, teacher_for
from edgedet.pruning.goal import Goal, Speed, goal_in_words
from edgedet.pruning.search import Search
from edgedet.training.hardware import Hardware, open_hardware
from edgedet.training.loop import BEST, STATE, TrainingRun, fit, saved_checkpoint
from edgedet.workflows.shared.models import open_checkpoint
from edgedet.workflows.shared.results import PruneCandidate, PruneResult
from edgedet.workflows.shared.runs import REVISIONS, Inputs, begin, dataset_digest, recorded, update
from edgedet.workflows.shared.training import CUT, conclude, located, validation_accuracy

logger = logging.getLogger(__name__)

SMALLER_INPUT = "smaller-input"  # the folder, inside a run's, where the finalist with no cuts is fine-tuned
WITH_CUTS = "with-cuts.safetensors"  # the other finalist, where that one is the better


@dataclass(frozen=True)
class PruneJob:
    model: Path
    dataset: Dataset
    goal: Goal
    out: Path
    frames: Path | None = None  # unlabelled images or videos to learn from as well
    device: str | None = None
    source_accuracy: Accuracy | None = None  # on the validation split, where the caller has measured it
    search: Search | None = None  # one of the same model, where the caller prunes it to several goals


def prune(job: PruneJob, overwrite: bool = False) -> PruneResult:
    """Cut a model to a speed goal, then fine-tune it with the source as teacher, to `best.safetensors`."""
    out = job.out
    if job.model.resolve() in (out.resolve(), (out / BEST).resolve()):
        raise EdgedetError(f"the pruned model would take the place of {job.model}: choose another {parameter('out')}")
    with claimed(out), open_hardware(job.device, alone=True) as hardware:
        source = open_checkpoint(job.model)
        source = source.with_pixel_range_of(job.dataset.split("train"))
        shared_names = match_names(job.dataset.class_names, source.info.class_names)
        if len(job.dataset.class_names) == len(shared_names) < len(source.info.class_names):
            source = source.with_classes(job.dataset.class_names)  # fine-tuning would unlearn the others
        dataset = job.dataset.for_model(source.info.class_names)
        result = begin(out, "prune", prune_inputs(job.model, dataset, job.goal, job.frames), overwrite)
        if not result:
            source.network.to(hardware.device)
            search = job.search or Search(source, job.goal, dataset.split("train"), hardware.device)
            with nullcontext() if job.search else closing(search):
                result = _PruningRun(job, source, dataset, search=search, hardware=hardware).finish()
    return PruneResult(**located(result, out))


def prune_inputs(model: Path, dataset: Dataset, goal: Goal, frames: Path | None = None) -> Inputs:
    """All that decides a pruning run's result."""
    device_settings = {"name", "precisions", "channel_alignment", "threads", "local"}
    if not goal.target.local:  # on this machine, what is installed decides the runtime
        device_settings.add("runtimes")
    return {
        "model": sha256(model),
        "data": dataset_digest(dataset),
        "frames": [sha256(file) for file in find_media(frames).files] if frames else None,
        "goal": [goal.spec, goal.target.model_dump(include=device_settings), goal.table],
        "revision": REVISIONS["prune"],
    }


def is_cut(model: Checkpoint, source: Checkpoint) -> bool:
    """Whether pruning changed a model's input size or any of its layers."""
    return model.info.imgsz != source.info.imgsz or not has_same_layers(model, source)


class _PruningRun:
    """Searches, fine-tunes the finalists, and keeps the better. Each step is recorded, so that it resumes.

    The finalists are the most promising candidate with cuts, and the one with a smaller input alone. The latter is
    fine-tuned in full whatever its forecast, so that pruning is never worse than it.
    """

    def __init__(
        self, job: PruneJob, source: Checkpoint, dataset: Dataset, *, search: Search, hardware: Hardware
    ) -> None:
        self._job, self._source, self._dataset = job, source, dataset
        self._search, self._hardware = search, hardware
        self._out, self._rival_out = job.out, job.out / SMALLER_INPUT

    def finish(self) -> dict[str, Any]:
        out, source = self._out, self._source
        if not recorded(out, "candidates"):
            self._find_candidates()
        cut = read_checkpoint(saved_checkpoint(out, CUT))
        source_accuracy = self._job.source_accuracy or validation_accuracy(source, self._dataset)
        if is_cut(cut, source):
            best = self._best_finalist(cut)
            accuracy = validation_accuracy(best, self._dataset)
        else:
            logger.info("Nothing was cut, so the weights stay as they are")
            best, accuracy = source, source_accuracy
            with updating(out) as staging:
                best.save(staging / BEST)

        chosen = self._candidates[0]
        speed = Speed(chosen.speedup, chosen.latency_ms)
        return conclude(
            out,
            best,
            accuracy,
            speed={"basis": recorded(out, "basis"), **asdict(speed), "met": speed.excess(self._job.goal.spec) <= 1},
            candidates=recorded(out, "candidates"),
            source_map=source_accuracy.map,
            **_changes(source, best, self._dataset.split("train")),
        )

    @property
    def _candidates(self) -> list[PruneCandidate]:
        return [PruneCandidate(**stored) for stored in recorded(self._out, "candidates")]

    def _find_candidates(self) -> None:
        """Record them, with the finalist that trains in the run's own folder first, and save that one."""
        goal = self._job.goal.spec
        logger.info(f"Looking for ways to {goal_in_words(goal)}")
        if goal.latency_ms:
            source_speed = self._search.speedometer.predict(self._source)
            needed = source_speed.excess(goal)
            logger.info(f"The source model takes {source_speed.latency_ms:.2f} ms, so that is {needed:.1f}× its speed")
        found = self._search.candidates(goal)
        found.sort(key=lambda candidate: candidate.plan.steps == 0)
        with updating(self._out) as staging:
            self._search.model(found[0].plan).save(staging / CUT)
        with claimed(self._rival_out):
            remove_written(self._rival_out, needed=written_files(self._rival_out))  # what an earlier run left
        described = [
            PruneCandidate(
                imgsz=each.plan.imgsz, is_cut=each.plan.steps > 0, forecast_map=each.forecast_map, **asdict(each.speed)
            )
            for each in found
        ]
        update(self._out, basis=self._search.speedometer.basis, candidates=[each.model_dump() for each in described])

    def _best_finalist(self, cut: Checkpoint) -> Checkpoint:
        """Leaves it as the run's checkpoint, and first among the recorded candidates."""
        first, *others = self._candidates
        if first.tuned_map is None:  # otherwise an interrupted run has compared them
            tuned = self._fine_tune(cut, self._out)
            rival = next((other for other in others if not other.is_cut), None)
            if rival is None:
                return tuned
            logger.info(f"Fine-tuning at {rival.imgsz} px with no cuts, to compare")
            smaller = self._source.with_info(imgsz=rival.imgsz)
            with claimed(self._rival_out):
                tuned_rival = self._fine_tune(smaller, self._rival_out)
            finalists = [
                candidate.model_copy(update={"tuned_map": self._search.judged_map(model)})
                for candidate, model in ((first, tuned), (rival, tuned_rival))
            ]
            finalists.sort(key=lambda candidate: -(candidate.tuned_map or 0))
            kept = "The model with cuts" if finalists[0].is_cut else "The smaller input alone"
            logger.info(f"{kept} is the more accurate, and is kept")
            if not finalists[0].is_cut:
                with updating(self._out) as staging:
                    tuned.save(staging / WITH_CUTS)
            others.remove(rival)
            update(self._out, candidates=[each.model_dump() for each in (*finalists, *others)])

        if not self._candidates[0].is_cut:
            with updating(self._out) as staging:
                shutil.copyfile(saved_checkpoint(self._rival_out, BEST), staging / BEST)
        remove_own_file(self._rival_out, STATE)
        best = read_checkpoint(saved_checkpoint(self._out, BEST))
        best.network.to(self._hardware.device)
        return best

    def _fine_tune(self, model: Checkpoint, folder: Path) -> Checkpoint:
        job, source, dataset = self._job, self._source, self._dataset
        fitting, tuning = tuning_split(dataset.split("train"))
        spec = spec_for(model, source, fine_tuning_spec(source, job.goal.spec.epochs, len(fitting)))
        held_out = [*tuning, *dataset.split("val"), *dataset.splits.get("test", [])]
        media = media_files(job.frames) if job.frames else []
        with still_images(media, len(fitting), held_out) as frames:
            labeller = torch_pipeline(source, source.info.imgsz, source.info.imgsz)
            samples = [*fitting, *model_labelled(labeller, frames)]
            run = TrainingRun(
                model,
                spec,
                samples,
                tuning,
                folder=folder,
                hardware=self._hardware,
                teacher=teacher_for(model, source),
                keeps_last_epoch=True,
            )
            return fit(run)


def _changes(source: Checkpoint, pruned: Checkpoint, samples: Sequence[Sample]) -> dict[str, Any]:
    """The result's figures from before and after. `samples` shape the input."""
    both = source, pruned
    return {
        "imgsz": [model.info.imgsz for model in both],
        "parameters": [sum(weight.numel() for weight in model.network.parameters()) for model in both],
        "gflops": [gflops(model.network, fitted_size(model.info.imgsz, samples)) for model in both],
        "replaced": {name: kind for name, kind in pruned.info.replaced.items() if name not in source.info.replaced},
    }
