"""Holds a result to the limits that the user set, for CI."""

from collections.abc import Iterator
from typing import NamedTuple

from edgedet.bench.accuracy_gates import accuracy_gates
from edgedet.bench.options import BenchOptions
from edgedet.bench.result import BenchResult, DatasetInfo, FrameSource, Gate, Machine, Timing
from edgedet.core.errors import counted, parameter
from edgedet.metrics.accuracy import Accuracy

_TIMING_NOISE_MS = 0.1  # two processes that run the same tiny model can differ by this much
_MAX_DROP_DETAILS = {
    "pass": "the whole interval is within it",
    "fail": "the whole interval is beyond it",
    "too few images": "too few images to tell, and only a pass meets this gate",
    None: "parity means nothing on these images, and only a pass meets this gate",
}


class _Measured(NamedTuple):
    """One side of a comparison with a baseline."""

    timing: Timing
    batch: int
    accuracy: Accuracy | None

    @classmethod
    def of(cls, result: BenchResult) -> "_Measured":
        return cls(result.variants[0].latency_ms, result.input.batch, result.variants[0].accuracy)

    @property
    def frame_ms(self) -> tuple[float, float]:
        """The median for one frame, over all turns and in the best."""
        median = self.timing.total.p50
        return median / self.batch, min([median, *self.timing.rounds]) / self.batch


def check_gates(result: BenchResult, options: BenchOptions, baseline: BenchResult | None) -> list[Gate]:
    """They are on the variant that `Detector` takes, and on the end of a soak too."""
    gates = list(_speed_gates(result, options))
    if options.max_drop is not None:
        gate = Gate(
            flag="--max-drop",
            option=f"--max-drop {options.max_drop:g}",
            passed=result.parity == "pass",
            detail=_MAX_DROP_DETAILS[result.parity],
        )
        gates.append(gate)
    if result.diagnosis:
        gates.extend(accuracy_gates(result.diagnosis, options))
    if baseline:
        gates.extend(_baseline_gates(result, baseline, options))
    if file := result.onnx_baseline:
        before = _Measured(file.latency_ms, file.input.batch, file.accuracy)
        after = _Measured(file.bundle_latency_ms, result.input.batch, result.variants[0].accuracy)
        described = f"from {file.name} at {file.input.height}×{file.input.width} to {result.variants[0].name}, "
        gates.extend(_regression_gates(before, after, options, described))
    return gates


def why_not_comparable(
    baseline: BenchResult, machine: Machine, frames: FrameSource, dataset: DatasetInfo | None
) -> str | None:
    """For output: why a measurement cannot be held to this baseline. None if it can."""
    theirs = baseline.machine
    if (theirs.processor, theirs.accelerators, theirs.cores) != (
        machine.processor,
        machine.accelerators,
        machine.cores,
    ):
        return (
            f"it was measured on {theirs.title} with {counted(theirs.cores, 'core')}, "
            f"not on {machine.title} with {counted(machine.cores, 'core')}"
        )
    if baseline.dataset and not dataset:
        return f"it was scored on {baseline.dataset.name}, and there is no {parameter('data')}"
    if baseline.dataset and dataset and baseline.dataset.digest != dataset.digest:
        return f"it was scored on different data ({baseline.dataset.name}, digest {baseline.dataset.digest[:8]})"
    if not baseline.frame_source.same_as(frames):
        return f"it was timed on other frames ({baseline.frames})"
    return None


def _speed_gates(result: BenchResult, options: BenchOptions) -> Iterator[Gate]:
    timing = result.variants[0].latency_ms
    medians = {"": timing.total.p50}
    rates = {"": timing.fps}
    if result.soak:
        medians[" at the end of the soak"] = result.soak.last.latency_ms.p50
        rates[" at the end of the soak"] = result.soak.last.fps
    if options.max_latency_ms:
        when = max(medians, key=medians.__getitem__)
        yield Gate(
            flag="--max-latency-ms",
            option=f"--max-latency-ms {options.max_latency_ms:g}",
            passed=medians[when] <= options.max_latency_ms,
            detail=f"p50 is {medians[when]:.2f} ms{when}",
        )
    if options.min_fps:
        when = min(rates, key=rates.__getitem__)
        yield Gate(
            flag="--min-fps",
            option=f"--min-fps {options.min_fps:g}",
            passed=rates[when] >= options.min_fps,
            detail=f"one stream has {rates[when]:.1f} FPS{when}",
        )


def _baseline_gates(result: BenchResult, baseline: BenchResult, options: BenchOptions) -> Iterator[Gate]:
    if reason := why_not_comparable(baseline, result.machine, result.frame_source, result.dataset):
        yield Gate(flag="--baseline", option="--baseline", passed=False, detail=f"not comparable, as {reason}")
        return
    yield from _regression_gates(_Measured.of(baseline), _Measured.of(result), options)


def _regression_gates(old: _Measured, new: _Measured, options: BenchOptions, described: str = "") -> Iterator[Gate]:
    median, best = new.frame_ms
    old_median, old_best = old.frame_ms

    def is_slower(now: float, then: float) -> bool:
        noise = _TIMING_NOISE_MS / new.batch
        return now - then > max(then * options.baseline_slowdown / 100, noise)

    # A passing disturbance moves the median, but a slower model is slower in its best turn too.
    yield Gate(
        flag="--baseline",
        option="--baseline latency",
        passed=not (is_slower(median, old_median) and is_slower(best, old_best)),
        detail=f"{described}p50 went from {old_median:.2f} to {median:.2f} ms a frame "
        f"({median / old_median - 1:+.0%}), and by {best / old_best - 1:+.0%} in the fastest turn of timing. "
        f"It fails if both are slower by over {options.baseline_slowdown:g}% and {_TIMING_NOISE_MS:g} ms",
    )
    before, after = old.accuracy, new.accuracy
    if before and after and before.objects:
        yield Gate(
            flag="--baseline",
            option="--baseline mAP",
            passed=before.drop_to(after) <= options.baseline_drop,
            detail=f"mAP went from {before.map or 0:.2f} to {after.map or 0:.2f}; "
            f"it may fall by {options.baseline_drop:g}",
        )
