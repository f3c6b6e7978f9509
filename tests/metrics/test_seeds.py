import runpy
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edgedet import Detections
from edgedet.core.boxes import xyxy_to_xywh
from edgedet.metrics.bootstrap import resample_weights
from edgedet.metrics.comparison import PairedBootstrap
from edgedet.metrics.seeds import Figure, class_figures, overall_figure, student_t

simulate = runpy.run_path(str(Path(__file__).with_name("simulated_models.py")))["simulate"]
IMAGES = 60
WEIGHTS = resample_weights(IMAGES, 200) / IMAGES


def figure(points):
    """Of a metric that is the mean of (seeds, images) points."""
    return Figure("map", points @ WEIGHTS, np.ones(IMAGES))


@pytest.mark.parametrize(("freedom", "published"), [(1, 12.706), (2, 4.303), (4, 2.776), (9, 2.262), (120, 1.980)])
def test_students_t_is_the_published_one(freedom, published):
    assert student_t(freedom) == pytest.approx(published, abs=0.001)


@pytest.mark.parametrize(
    ("seeds", "by_seed", "by_image", "by_both", "most"),
    [(2, 2, 0, 0, 0.975), (3, 2, 0, 0, 0.975), (3, 0, 10, 0, 0.99), (3, 1, 10, 10, 1), (6, 2, 10, 10, 0.995)],
)
def test_the_interval_holds_the_true_change_whichever_luck_dominates(seeds, by_seed, by_image, by_both, most):
    """The change is 3 points. Both sides also share much larger luck, which the pairing must cancel."""
    random, held = np.random.default_rng(0), []
    for _ in range(400):
        shared = 50 + random.normal(0, 20, (seeds, 1)) + random.normal(0, 30, IMAGES)
        luck = random.normal(0, by_seed, (seeds, 1)) + random.normal(0, by_image, IMAGES)
        luck += random.normal(0, by_both, (seeds, IMAGES))
        change = figure(shared + 3 + luck).change_from(figure(shared))
        held.append(change.low <= 3 <= change.high)
    assert 0.93 <= np.mean(held) <= most


def test_the_seeds_margin_by_hand_and_none_for_one_seed():
    baseline, changes = np.full((3, IMAGES), 40.0), np.array([[1.0], [2], [6]])
    change = figure(baseline + changes).change_from(figure(baseline))
    margin = 4.303 * (7 / 3) ** 0.5
    assert (change.before, change.low, change.high) == pytest.approx((40, 3 - margin, 3 + margin), abs=0.01)
    alone = figure(baseline[:1] + 9).change_from(figure(baseline[:1]))
    assert (alone.value, alone.low, alone.high) == (9, None, None)
    assert figure(baseline[:2] + 20 * changes[:2]).change_from(figure(baseline[:2])).high == 100


def retrained(found, random, shift):
    """Another run's detections. Its boxes lie about `shift` of their size away, by a luck of its own."""
    shift *= random.lognormal(0, 0.25)
    runs = []
    for detections in found:
        sizes = detections.xyxy[:, 2:] - detections.xyxy[:, :2]
        moved = detections.xyxy + np.tile(random.normal(0, shift, sizes.shape) * sizes, 2)
        runs.append(Detections(moved.astype(np.float32), detections.scores, detections.class_ids))
    return runs


@pytest.mark.slow
def test_simulated_detectors_are_told_apart_only_when_they_differ():
    random, false_verdicts, found_worse = np.random.default_rng(0), [], []
    for _ in range(60):
        samples, found, _ = simulate(random, 40)
        bootstrap = PairedBootstrap(samples, "abc", 100)
        baseline, alike, worse = (
            [bootstrap.score(retrained(found, random, shift)) for _ in range(3)] for shift in (0.04, 0.04, 0.25)
        )
        pairs = [(overall_figure(alike, key), overall_figure(baseline, key)) for key in ("map", "map50", "ar50_small")]
        pairs.append((class_figures(alike)[0]["map"], class_figures(baseline)[0]["map"]))
        changes = [after.change_from(before) for after, before in pairs]
        false_verdicts.append([change.low is not None and not change.low <= 0 <= change.high for change in changes])
        found_worse.append(overall_figure(worse, "map").change_from(overall_figure(baseline, "map")).high < 0)
    assert np.mean(false_verdicts, axis=0).max() <= 0.07 and np.mean(found_worse) > 0.9


def test_ap_and_ar_by_size_at_iou_50_are_pycocotools():
    samples, found, _ = simulate(np.random.default_rng(0), 20)
    truth, results = COCO(), []
    truth.dataset = {"images": [], "annotations": [], "categories": [{"id": index} for index in range(3)]}
    for image, (sample, detections) in enumerate(zip(samples, found, strict=True)):
        truth.dataset["images"].append({"id": image})
        for box, class_id in zip(xyxy_to_xywh(sample.xyxy).tolist(), sample.class_ids.tolist(), strict=True):
            label = {"image_id": image, "category_id": class_id, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
            truth.dataset["annotations"].append(label | {"id": len(truth.dataset["annotations"]) + 1})
        columns = np.full(len(detections), image), xyxy_to_xywh(detections.xyxy), detections.scores
        results.append(np.column_stack([*columns, detections.class_ids]))
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(np.vstack(results)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()

    runs = [PairedBootstrap(samples, "abc", 1).score(found)]
    for index, size in enumerate(("small", "medium", "large"), 1):
        for metric, curve in (("map50", "precision"), ("ar50", "recall")):
            values = evaluation.eval[curve][0, ..., index, -1]
            expected = 100 * values[values > -1].mean()
            assert overall_figure(runs, f"{metric}_{size}").mean == pytest.approx(expected, abs=0.01)
