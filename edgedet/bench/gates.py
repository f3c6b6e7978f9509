"""Holds a result to the limits that the user set, for CI."""

from collections.abc import Iterator

from edgedet.bench.options import BenchOptions
from edgedet.bench.result import BenchResult, DatasetInfo, Gate, Machine


def gated(
    result: BenchResult, options: BenchOptions, baseline: BenchResult | None, expected: bool = False
) -> BenchResult:
    """The result with its gates. They are on the variant that `Detector` takes, and on the end of a soak too.

    A baseline that was `expected` and is not there is a missed gate.
    """
    gates = [*_limits(result, options), *(_regressions(result, baseline, options) if baseline else ())]
    if expected and not baseline:
        gates.append(Gate(option="--baseline", passed=False, detail="it holds no result for this host"))
    return result.model_copy(update={"gates": gates})


def unlike(baseline: BenchResult, machine: Machine, frames: str, dataset: DatasetInfo | None) -> str | None:
    """Why a measurement cannot be held to this baseline, if it cannot."""
    theirs, ours = (f"{each.title} with {each.cores} cores" for each in (baseline.machine, machine))
    if theirs != ours:
        return f"it was measured on {theirs}, not on {ours}"
    if baseline.dataset and not dataset:
        return f"it was scored on {baseline.dataset.name}, and there is no --data"
    if baseline.dataset and dataset and baseline.dataset.digest != dataset.digest:
        return f"it was scored on different data ({baseline.dataset.name}, digest {baseline.dataset.digest[:8]})"
    renamed = baseline.frames.replace(baseline.dataset.name, dataset.name) if baseline.dataset and dataset else None
    if frames not in (baseline.frames, renamed):  # one dataset may lie in folders of different names
        return f"it was timed on {baseline.frames}, not on {frames}"
    return None


def _limits(result: BenchResult, options: BenchOptions) -> Iterator[Gate]:
    timing = result.variants[0].latency_ms
    speeds = [(timing.total.p50, timing.fps, "")]
    if result.soak:
        speeds.append((result.soak.last.latency_ms.p50, result.soak.last.fps, " at the end of the soak"))
    if limit := options.max_latency_ms:
        p50, _, when = max(speeds)
        yield Gate(option=f"--max-latency-ms {limit:g}", passed=p50 <= limit, detail=f"p50 is {p50:.2f} ms{when}")
    if least := options.min_fps:
        _, fps, when = min(speeds, key=lambda speed: speed[1])
        yield Gate(option=f"--min-fps {least:g}", passed=fps >= least, detail=f"one stream has {fps:.1f} FPS{when}")
    if options.max_drop is not None:
        detail = {
            "pass": "the whole interval is within it",
            "fail": "the whole interval is beyond it",
            "too few images": "too few images to tell, and only a pass meets this gate",
            None: "parity means nothing on these images, and only a pass meets this gate",
        }[result.parity]
        yield Gate(option=f"--max-drop {options.max_drop:g}", passed=result.parity == "pass", detail=detail)


def _regressions(result: BenchResult, baseline: BenchResult, options: BenchOptions) -> Iterator[Gate]:
    if reason := unlike(baseline, result.machine, result.frames, result.dataset):
        yield Gate(option="--baseline", passed=False, detail=f"not comparable, as {reason}")
        return
    (now, now_best), (then, then_best) = _frame_ms(result), _frame_ms(baseline)
    # A passing disturbance moves the median, but a slower model is slower in its best turn too.
    slower = min(now / then, now_best / then_best) > 1 + options.baseline_slowdown / 100
    yield Gate(
        option="--baseline latency",
        passed=not slower,
        detail=f"p50 went from {then:.2f} to {now:.2f} ms a frame ({100 * (now / then - 1):+.0f}%), and the best turn "
        f"by {100 * (now_best / then_best - 1):+.0f}%; one must keep within {options.baseline_slowdown:g}%",
    )
    before, after = baseline.variants[0].accuracy, result.variants[0].accuracy
    if before and after and before.objects:
        yield Gate(
            option="--baseline mAP",
            passed=before.drop_to(after) <= options.baseline_drop,
            detail=f"mAP went from {before.map or 0:.2f} to {after.map or 0:.2f}; "
            f"it may fall by {options.baseline_drop:g}",
        )


def _frame_ms(result: BenchResult) -> tuple[float, float]:
    """The median for one frame, over all turns and in the best."""
    timing, batch = result.variants[0].latency_ms, result.input.batch
    return timing.total.p50 / batch, min([timing.total.p50, *timing.rounds]) / batch
