"""`edgedet bench` on this machine."""

import hashlib
import json
import logging
import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from edgedet.bench.accuracy_gates import read_limits
from edgedet.bench.diagnosis import DiagnosisOptions, class_thresholds, labelled_names
from edgedet.bench.gates import check_gates, why_not_comparable
from edgedet.bench.machine.description import this_machine
from edgedet.bench.machine.disturbances import disturbances
from edgedet.bench.options import BenchOptions
from edgedet.bench.parity.labelled import with_labelled_parity
from edgedet.bench.parity.references import PipelineOpener, simulated_pipeline, variants_to_simulate
from edgedet.bench.parity.unlabelled import with_agreement
from edgedet.bench.report.formats import FORMATS
from edgedet.bench.result import RESULT, BenchResult, DatasetInfo, FrameSource, Result
from edgedet.bench.speed.isolation import isolated
from edgedet.bench.speed.soak import soak
from edgedet.bench.speed.stopwatch import MOST_FRAMES, TimedVariant
from edgedet.bench.speed.timing import measure_speeds
from edgedet.core.bundle import Bundle, Variant
from edgedet.core.errors import EdgedetError, counted, parameter
from edgedet.core.files import MIB, write_text
from edgedet.core.outputs import output_folder
from edgedet.data.dataset import Dataset, Sample
from edgedet.data.frames import find_media
from edgedet.metrics.parity import simulated_name
from edgedet.runtime.backends.table import runs_on_this_cpu
from edgedet.runtime.selection import fastest_variant, usable_variants
from edgedet.workflows.onnx_baseline import OnnxBaseline, measure_onnx_baseline
from edgedet.workflows.shared.runs import samples_digest

logger = logging.getLogger(__name__)

REPORT = "report.html"
_SECONDS = 2.0  # per variant


def bench(
    bundle: Bundle,
    dataset: Dataset | None,
    source: Path | None,
    options: BenchOptions,
    baseline: BenchResult | OnnxBaseline | None = None,
    out: Path | None = None,
    overwrite: bool = False,
) -> BenchResult:
    """Measure every variant that this machine can run, and write the result and its reports if `out` is given."""
    with output_folder(out, "bench", overwrite) if out else nullcontext() as output:
        result = measure(bundle, dataset, source, options=options, baseline=baseline, for_page=bool(out))
        if output:
            write_result(output.staging, result, store_pictures=bool(options.pictures))
    return result if options.pictures else result.without_pictures()


def measure(
    bundle: Bundle,
    dataset: Dataset | None,
    source: Path | None,
    options: BenchOptions,
    *,
    baseline: BenchResult | OnnxBaseline | None = None,
    for_page: bool = False,
    tuning: Sequence[Sample] = (),
) -> BenchResult:
    """Time, score, soak and gate. The soak comes after the scoring, so that no fault in the data can cost its hours.

    With `tuning` images, the result also suggests thresholds.
    """
    analysis = diagnosis_options(bundle, dataset, options, for_page) if dataset else None
    pictures = options.picture_count(for_page)
    variants = _variants_to_time(bundle, options)
    taken = variants[0]
    for_another_device = _is_for_another_device(bundle, taken.variant, options)
    stand_in = f"The times are of the float graph on this CPU, not of {', '.join(bundle.manifest.targets)}"
    if for_another_device and (options.max_latency_ms or options.min_fps or baseline):
        raise EdgedetError(f"{stand_in}, so they cannot be gated: run `edgedet bench` there, or give {parameter('on')}")
    frame_files = _frame_files(source, dataset)
    onnx_baseline = None
    if isinstance(baseline, OnnxBaseline):  # first, so that a file that does not run is refused at once
        onnx_baseline = measure_onnx_baseline(baseline, taken, frame_files, dataset)
        baseline = None
    result = _time(variants, frame_files, dataset=dataset, source=source, options=options, baseline=baseline)
    result = result.model_copy(update={"onnx_baseline": onnx_baseline})

    openers: dict[str, PipelineOpener] = {each.variant.name: each.opener for each in variants}
    deployed = [taken.variant.name]
    if for_another_device:
        result = result.model_copy(update={"notes": [f"{stand_in}: run edgedet bench there.", *result.notes]})
        simulated = variants_to_simulate(bundle)
        for variant in simulated:
            openers[simulated_name(variant)] = partial(simulated_pipeline, bundle, variant, options.tile)
        deployed = [simulated_name(variant) for variant in simulated if not variant.vetoed] or deployed
    if source:
        logger.info(f"Comparing with the float graph on {result.frames}")
        result = with_agreement(result, bundle, source, openers, deployed=deployed, pictures=pictures)
    if dataset and analysis:
        images = len(dataset.split("val"))
        logger.info(f"Scoring {counted(images, 'image')}")
        openers |= {each.variant.name: partial(each.open_to_score, images) for each in variants}
        result = with_labelled_parity(
            result, bundle, dataset, openers, deployed, options=analysis, pictures=pictures, tuning=tuning
        )
    if options.duration:
        logger.info(f"Soaking {taken.variant.name} for {options.duration:g} s")
        result = result.model_copy(update={"soak": soak(taken, frame_files, options.duration)})

    warnings = disturbances(result.variants, result.busy_percent, result.soak) + result.warnings
    return result.model_copy(update={"warnings": warnings, "gates": check_gates(result, options, baseline)})


def diagnosis_options(bundle: Bundle, dataset: Dataset, options: BenchOptions, for_page: bool) -> DiagnosisOptions:
    """Refuses unlike classes, bad limits and absent thresholds."""
    names = bundle.manifest.contract.class_names
    dataset.for_model(names)
    read_limits(options, labelled_names(names, dataset))
    by_class = bundle.stored_thresholds() if options.thresholds else {}
    return DiagnosisOptions(
        thresholds=class_thresholds(names, options.score, by_class),
        pictures=options.picture_count(for_page) > 0,
    )


def write_result(folder: Path, result: Result, store_pictures: bool = False) -> None:
    """The page shows whatever pictures the result has. The JSON is passed around more, and by default has none."""
    stored = result if store_pictures else result.without_pictures()
    write_text(folder / RESULT, json.dumps(stored.model_dump(mode="json"), indent=1, ensure_ascii=False))
    write_reports(folder, [result])


def write_reports(folder: Path, results: Sequence[Result]) -> None:
    for suffix in (".md", ".csv", ".html"):
        write_text((folder / REPORT).with_suffix(suffix), FORMATS[suffix].render(results))


def _variants_to_time(bundle: Bundle, options: BenchOptions) -> list[TimedVariant]:
    """The variant that `Detector` takes comes first. Choosing it also rules out any that fail to load."""
    candidates = usable_variants(bundle, options.backend, options.precision)
    taken = candidates[0]
    if len(candidates) > 1 or not (options.backend or options.precision):
        # A runtime keeps its memory once it is loaded, and this process would hold it beside the measuring one's.
        taken = isolated(partial(fastest_variant, threads=options.threads), bundle, options.backend, options.precision)
    others = []
    if taken in bundle.manifest.variants:
        usable = usable_variants(bundle, options.backend, options.precision)
        others = [variant for variant in usable if variant != taken]
    return [TimedVariant(bundle, variant, threads=options.threads, tile=options.tile) for variant in (taken, *others)]


def _is_for_another_device(bundle: Bundle, taken: Variant, options: BenchOptions) -> bool:
    """Whether the float graph on this CPU stands in, unasked, for the variants of an accelerator."""
    stored = bundle.manifest.variants
    if options.backend or taken in stored or not runs_on_this_cpu(taken.backend):
        return False
    return not any(runs_on_this_cpu(variant.backend) for variant in stored)


def _time(
    variants: Sequence[TimedVariant],
    frame_files: Sequence[Path],
    *,
    dataset: Dataset | None,
    source: Path | None,
    options: BenchOptions,
    baseline: BenchResult | None,
) -> BenchResult:
    """A result that holds only the speeds. An unlike baseline is refused before any timing."""
    bundle = variants[0].bundle
    manifest = bundle.manifest
    scored_on = None
    frame_source = FrameSource(kind="generated")
    if dataset:
        samples = dataset.for_model(manifest.contract.class_names).split("val")
        scored_on = DatasetInfo(name=dataset.name, digest=samples_digest(samples))
        frame_source = FrameSource(kind="dataset", name=scored_on.name, digest=scored_on.digest)
    if source:
        frame_source = FrameSource(kind="source", name=source.resolve().name, digest=_quick_digest(frame_files))
    machine = this_machine(each.variant.backend for each in variants)
    if baseline and (reason := why_not_comparable(baseline, machine, frame_source, scored_on)):
        raise EdgedetError(f"the baseline is not comparable, as {reason}: measure it again in the same way")

    logger.info(f"Timing {', '.join(each.variant.name for each in variants)}")
    speeds = measure_speeds(variants, frame_files, _SECONDS)
    frames_in_words = {
        "source": f"frames of {frame_source.name}",
        "dataset": f"{counted(speeds.frames, 'validation image')} of {frame_source.name}",
        "generated": "generated (synthetic) 720p frames, as no --source or --data was given",
    }
    return BenchResult(
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        command=command_line(bundle, dataset, source, options),
        model=manifest.name,
        bundle_digest=bundle.digest,
        input=manifest.contract.input,
        tile=options.tile,
        origin=manifest.origin,
        machine=machine,
        frames=frames_in_words[frame_source.kind],
        frame_source=frame_source,
        dataset=scored_on,
        variants=speeds.variants,
        busy_percent=speeds.busy_percent,
        max_drop=manifest.max_drop if options.max_drop is None else options.max_drop,
        verdict=f"{variants[0].variant.name} was timed but not scored: give --data for its accuracy.",
        notes=[*manifest.notes, *source_notes(source)],
    )


def source_notes(source: Path | None) -> list[str]:
    """Sentences that count and name the files of `source` that are not read."""
    return [f"In the source, {note}." for note in find_media(source).passed_over] if source else []


def _frame_files(source: Path | None, dataset: Dataset | None) -> list[Path]:
    """What to time on. None at all stands for generated frames."""
    if source:
        return find_media(source).files[:MOST_FRAMES]
    return [sample.path for sample in dataset.split("val")[:MOST_FRAMES]] if dataset else []


def _quick_digest(files: Sequence[Path]) -> str:
    """A hash of each file's size and first MiB, since a recording may run to gigabytes."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(str(path.stat().st_size).encode() + file.read(MIB))
    return digest.hexdigest()


def command_line(bundle: Bundle, dataset: Dataset | None, source: Path | None, options: BenchOptions) -> str:
    """What repeats the measurement, with each path cut down to its name."""
    words = ["edgedet", "bench", bundle.folder.resolve().name]
    for path in dataset.paths if dataset else ():
        words += ["--data", path.resolve().name]
    if source:
        words += ["--source", source.resolve().name]
    return shlex.join(words + options.arguments())
