import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgedet import Detections
from edgedet.data.dataset import Sample
from edgedet.metrics.agreement import agreement, count_pairs
from edgedet.metrics.bootstrap import resample_weights
from edgedet.metrics.coco import coco_accuracy
from edgedet.metrics.comparison import PairedBootstrap
from edgedet.metrics.protocols import PROTOCOLS
from edgedet.metrics.weighted_coco import MatchedDetections

_SIMULATION = runpy.run_path(str(Path(__file__).with_name("simulated_models.py")))
simulate, coverage = _SIMULATION["simulate"], _SIMULATION["coverage"]
A, B, FAR = [0, 0, 20, 20], [40, 40, 60, 60], [100, 100, 120, 120]


def sample(*xyxy):
    return Sample.create(Path("x.jpg"), (2000, 200), np.array(xyxy, float), [0] * len(xyxy))


def found(*rows):
    table = np.array([[*xyxy, score] for xyxy, score in rows], np.float32).reshape(-1, 5)
    return Detections(table[:, :4], table[:, 4], np.zeros(len(table), int))


def compared(samples, before, after):
    bootstrap = PairedBootstrap(samples, "abc", 50)
    return bootstrap.compare(bootstrap.score(before), bootstrap.score(after))


@settings(max_examples=12)
@given(st.integers(0, 999), st.integers(1, 20), st.sampled_from([4, 150]))
def test_a_weighting_scores_as_the_repeated_images_do(seed, images, strays):
    """With crowds, ignored regions, absent classes, and more detections of a class than the cap."""
    random = np.random.default_rng(seed)
    samples, detections, _ = simulate(random, images, objects=8, strays=strays)
    samples = [
        replace(
            s, crowd=random.random(len(s.xyxy)) < 0.1, ignore_xyxy=np.array([[0, 0, 200, 150]] * (i % 2)).reshape(-1, 4)
        )
        for i, s in enumerate(samples)
    ]
    weights = resample_weights(images, 2)
    figures = MatchedDetections(samples, detections, 3).metrics(weights)
    for place, counts in enumerate(weights.T):
        rows = np.repeat(np.arange(images), counts)
        expected = coco_accuracy([samples[row] for row in rows], [detections[row] for row in rows], "abc")
        for ours, theirs in [(figures.overall, expected)] + [
            (own, expected.classes["abc"[class_id]]) for class_id, own in figures.classes.items()
        ]:
            for key in ours.keys() & type(theirs).model_fields:
                value = getattr(theirs, key)
                assert ours[key][place] == pytest.approx(np.nan if value is None else value, abs=0.01, nan_ok=True), key


@pytest.mark.parametrize("cells", [100, 500])
def test_working_in_small_parts_changes_no_figure(monkeypatch, cells):
    samples, detections, _ = simulate(np.random.default_rng(0), 10, objects=8, strays=150)
    matched, weights = MatchedDetections(samples, detections, 3), resample_weights(10, 20)
    at_once = matched.metrics(weights).overall
    monkeypatch.setattr("edgedet.metrics.weighted_coco._MOST_CELLS", cells)
    for metric, series in matched.metrics(weights).overall.items():
        np.testing.assert_allclose(series, at_once[metric], atol=1e-3)


def test_the_interval_holds_the_true_change_about_as_often_as_it_claims():
    shares = coverage(simulate(np.random.default_rng(0), 1500), "abc", images=40, trials=80, resamples=150)
    assert shares["map"] >= 0.9 and 0.93 <= np.mean(list(shares.values())) <= 0.99


def test_the_interval_is_as_wide_as_the_spread_over_independent_datasets():
    changes = [compared(*simulate(np.random.default_rng(seed), 60)).overall["map"] for seed in range(16)]
    width = np.mean([change.high - change.low for change in changes])
    assert width == pytest.approx(3.92 * np.std([change.value for change in changes], ddof=1), rel=0.4)


def test_pairing_leaves_no_noise_between_equal_models():
    samples, detections, _ = simulate(np.random.default_rng(0), 30)
    change = compared(samples, detections, detections).overall["map"]
    assert (change.low, change.value, change.high) == (0, 0, 0) and 20 < change.before < 80


def test_the_working_threshold_by_hand():
    before, after = found((A, 0.9), (B, 0.3)), found((A, 0.8), (FAR, 0.5), (B, 0.2))
    comparison = compared([sample(A, B)], [before], [after])
    ends = {key: (change.before, change.after) for key, change in comparison.overall.items()}
    assert (ends["precision"], ends["recall"], ends["false_alarms"]) == ((100, 50), (100, 50), (0, 100))
    agreed = comparison.agreement
    assert (agreed.kept.value, agreed.confirmed.value, agreed.overlap.value) == (50, 50, 100)
    assert agreed.score_shift.value == pytest.approx(-10) and comparison.overall["map"].low is None


def test_backgrounds_and_silence_have_defined_answers():
    nothing, one = [Detections.empty()] * 12, [found((A, 0.9))] * 12
    backgrounds = compared([sample()] * 12, nothing, one)
    assert (backgrounds.overall["map"].value, backgrounds.overall["false_alarms"].value) == (None, 100)
    silent = compared([sample(A)] * 12, one, nothing)
    assert (silent.overall["map"].high, silent.overall["precision"].after) == (-100, None)
    assert agreement(list(map(count_pairs, nothing, nothing))).kept.value is None


@pytest.mark.parametrize(("runs", "wilsons_low"), [(None, 95.4), (20, 83.9)])
def test_keeping_every_box_has_wilsons_interval_on_what_is_resampled(runs, wilsons_low):
    both = found((A, 0.9), (B, 0.9))
    kept = agreement([count_pairs(both, both)] * 79, runs=runs).kept
    assert (kept.low, kept.high) == pytest.approx((wilsons_low, 100), abs=0.05)


def test_alike_frames_are_resampled_together():
    kept, lost = count_pairs(found((A, 0.9)), found((A, 0.9))), count_pairs(found((A, 0.9)), found())
    frames = ([kept] * 10 + [lost] * 10) * 10
    apart, together = agreement(frames).kept, agreement(frames, runs=20).kept
    assert (apart.low, apart.high) == pytest.approx((43.1, 56.9), abs=0.5)  # Wilson's for 100 of 200
    assert (together.low, together.high) == pytest.approx((29.9, 70.1), abs=1.5)  # and for 10 of 20


@pytest.mark.parametrize(
    ("protocol", "objects", "beyond"), [("coco", 100, 0), ("coco", 130, 30), ("visdrone", 520, 20)]
)
def test_objects_beyond_the_cap_are_those_that_a_perfect_model_misses(protocol, objects, beyond):
    rows = [[3 * index, 0, 3 * index + 2, 20] for index in range(objects)]
    accuracy = PROTOCOLS[protocol]([sample(*rows)], [found(*((row, 0.9) for row in rows))], "a")
    assert accuracy.objects_over_cap == beyond
    assert accuracy.classes["a"].ar == pytest.approx(100 * (objects - beyond) / objects)
