"""`edgedet bench` and `edgedet report`."""

from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

from edgedet.bench.machine import this_machine
from edgedet.bench.parity import stage_accuracies
from edgedet.bench.report import render_report
from edgedet.bench.result import RESULT, BenchResult, DatasetInfo, VariantResult, read_result
from edgedet.bench.scoring import sample_sheet, score
from edgedet.bench.simulation import joint_verdict, simulated_accuracies
from edgedet.bench.timing import MOST_FRAMES, monitor_variants
from edgedet.core.bundle import Bundle
from edgedet.core.errors import EdgedetError
from edgedet.core.files import check_output, check_output_file, staged_folder, write_text
from edgedet.core.images import list_files
from edgedet.core.progress import note
from edgedet.data.dataset import Dataset
from edgedet.runtime.variants import fastest_of, open_variant, usable_variants
from edgedet.workflows.runs import samples_digest

REPORT = "report.html"
_SECONDS = 2.0  # per variant


def bench(
    path: Path,
    dataset: Dataset | None,
    source: Path | None,
    out: Path | None,
    overwrite: bool = False,
    backend: str | None = None,
    precision: str | None = None,
) -> BenchResult:
    """Measure every variant that this machine can run, and write the result and its report if `out` is given."""
    if out:
        check_output(out, overwrite, RESULT)
    result, page = measure(Bundle.open(path), dataset, source, (), backend, precision)
    if out:
        with staged_folder(out) as folder:
            write_result(folder, result, page)
    return result


def measure(
    bundle: Bundle,
    dataset: Dataset | None,
    source: Path | None,
    notes: Sequence[str] = (),
    backend: str | None = None,
    precision: str | None = None,
) -> tuple[BenchResult, str]:
    """A result and its HTML page."""
    manifest = bundle.manifest
    samples = dataset.for_model(manifest.contract.class_names).split("val") if dataset else []
    usable = usable_variants(bundle, backend, precision)
    taken = fastest_of(bundle, usable)
    variants = [taken, *(variant for variant in usable if variant != taken)]
    foreign = not backend and taken not in manifest.variants
    if foreign:
        targets = ", ".join(manifest.targets)
        notes = [*notes, f"The times are of the float graph on this CPU, not of {targets}: run `edgedet bench` there."]
    frames, described = _frames(source, dataset)
    stages = stage_accuracies(bundle, samples) if samples else {}
    note(f"Timing {', '.join(variant.name for variant in variants)}")
    timings = monitor_variants([(bundle, variant) for variant in variants], frames, _SECONDS)

    rows = []
    for variant, (timing, telemetry) in zip(variants, timings, strict=True):
        accuracy = score(open_variant(bundle, variant), samples) if samples else None
        drop = next(iter(stages.values())).drop_to(accuracy) if accuracy else None
        rows.append(
            VariantResult(name=variant.name, latency_ms=timing, telemetry=telemetry, accuracy=accuracy, drop=drop)
        )
    simulated = simulated_accuracies(bundle, samples) if foreign and samples else {}
    within, sentence = None, f"{taken.name} was timed but not scored: give --data for its accuracy."
    if rows[0].accuracy:
        within, sentence = joint_verdict(stages, simulated or {taken.name: rows[0].accuracy}, manifest.max_drop)
    result = BenchResult(
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        model=manifest.name,
        bundle_digest=bundle.digest,
        input=manifest.contract.input,
        origin=manifest.origin,
        machine=this_machine(variant.backend for variant in variants),
        frames=described,
        dataset=DatasetInfo(name=dataset.name, digest=samples_digest(samples)) if dataset else None,
        stages=stages,
        variants=rows,
        simulated=simulated,
        max_drop=manifest.max_drop,
        within_budget=within,
        verdict=sentence,
        notes=[*notes, *manifest.notes],
    )
    return result, render_report([result], sample_sheet(open_variant(bundle, taken), samples) if samples else None)


def write_result(folder: Path, result: BenchResult, page: str) -> None:
    write_text(folder / RESULT, result.model_dump_json(indent=1))
    write_text(folder / REPORT, page)


def report(results: Sequence[Path], out: Path, overwrite: bool = False) -> None:
    """One page comparing stored results."""
    check_output_file(out, overwrite, "<title>edgedet report")
    write_text(out, render_report([_labelled(path) for path in results]))


def _labelled(path: Path) -> BenchResult:
    """Several results may be of one model on one machine, so each also shows where it was read from."""
    result, place = read_result(path), path.resolve()
    return result.model_copy(
        update={"model": f"{result.model} ({place.parent.name if place.name == RESULT else place.stem})"}
    )


def _frames(source: Path | None, dataset: Dataset | None) -> tuple[list[Path], str]:
    """What to time on, and how to say it."""
    if source:
        files = list_files(source) if source.is_dir() else [source]
        if not files:
            raise EdgedetError(f"{source} holds no images: give a video, an image or a folder of images")
        return files, f"frames of {source.resolve().name}"
    if dataset:
        files = [sample.path for sample in dataset.split("val")[:MOST_FRAMES]]
        return files, f"{len(files)} validation images of {dataset.name}"
    return [], "generated (synthetic) 720p frames, as no --source or --data was given"
