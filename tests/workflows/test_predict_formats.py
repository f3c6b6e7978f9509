import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edgedet import Detections, Detector
from edgedet.core.boxes import xyxy_to_xywh
from edgedet.data.formats.loading import load_dataset
from edgedet.metrics.coco import coco_accuracy

MANUAL = Path(__file__).parents[2] / "docs/python.md"


@pytest.fixture
def photos(dataset, tmp_path):
    (tmp_path / "set/images").mkdir(parents=True)
    for sample in dataset.split("val"):
        shutil.copy(sample.path, tmp_path / "set/images")
    return tmp_path / "set/images"


def annotations(dataset, photos, name="val.json", rows=slice(0, 30)):
    """A COCO file with gaps in its ids, and its categories in another order than the model's."""
    category_ids, images, objects = (40, 0, 7), [], []
    for number, sample in enumerate(dataset.split("val")[rows]):
        images.append({"id": 900 + 3 * number, "file_name": sample.path.name})
        for box, class_id in zip(xyxy_to_xywh(sample.xyxy).tolist(), sample.class_ids, strict=True):
            ids = {"id": len(objects) + 1, "image_id": images[-1]["id"], "category_id": category_ids[class_id]}
            objects.append(ids | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    categories = [{"id": key, "name": name} for key, name in zip(category_ids, dataset.class_names, strict=True)]
    (photos.parent / name).write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    return photos.parent / name


def pycocotools_map(truth, results):
    truth = COCO(truth)
    evaluation = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[0]


def test_pycocotools_scores_the_results_against_the_original_annotations(cli, bundle, dataset, photos, tmp_path):
    truth, copies = annotations(dataset, photos), shutil.copytree(photos, tmp_path / "copies")
    options = "--data", truth, "--format", "coco", "--score", 0.001, "--no-annotate", "--out", tmp_path / "out"
    assert "does not list 10 of the 40 files" in cli("predict", bundle, copies, *options).out

    # The file holds rounded numbers, and on boxes this small a hundredth of a pixel can turn a match into a miss.
    detector, samples = Detector(bundle, score=0.001), dataset.split("val")[:30]
    found = [detector(sample.path) for sample in samples]
    rounded = [Detections(d.xyxy.astype(float).round(2), d.scores.astype(float).round(4), d.class_ids) for d in found]
    ours = coco_accuracy(samples, rounded, dataset.class_names).map
    assert ours > 30 and pycocotools_map(truth, tmp_path / "out/coco-results.json") == pytest.approx(ours, abs=1e-6)


def test_ids_that_would_be_wrong_are_refused(cli, bundle, dataset, photos, tmp_path):
    def run(data, source=photos, kind="coco"):
        return cli("predict", bundle, source, "--data", data, "--format", kind, "--out", tmp_path / "out")

    truth = annotations(dataset, photos)
    annotations(dataset, photos, "train.json", slice(30, 40))
    namesake = shutil.copy(dataset.split("train")[0].path, tmp_path / dataset.split("val")[0].path.name)
    assert run(photos.parent).refused("several annotation files")
    assert run(truth, namesake).refused("lists none of the images")
    assert run(truth, kind="csv").refused("--format coco")
    assert run(truth, kind="cocoa").refused("did you mean 'coco'")
    truth.write_text(truth.read_text().replace('"name": "', '"name": "big '))
    assert run(truth).refused("differ from the model's") and not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_what_is_written_reads_back_as_a_dataset(cli, bundle, photos, tmp_path, kind):
    first, second = sorted(photos.iterdir())[:2]
    second.rename(first.with_suffix(".png"))
    out = tmp_path / "out"
    results = cli("predict", bundle, photos, "--format", kind, "--no-annotate", "--out", out, "--json").json["results"]
    shutil.copytree(photos, out / "images")
    labelled = load_dataset(out)
    samples = {sample.path.name: sample for sample in labelled.samples}
    assert len(samples) == len(results) == 40
    for record in results:
        sample, found = samples[record["source"]], record["detections"]
        assert [labelled.class_names[i] for i in sample.class_ids] == [item["class"] for item in found]
        assert np.allclose(sample.xyxy, np.reshape([item["xyxy"] for item in found], (-1, 4)), atol=0.01)


def test_yolo_text_takes_the_datasets_class_ids(cli, bundle, dataset, photos, tmp_path):
    options = "--format", "yolo-scores", "--data", annotations(dataset, photos), "--classes", dataset.class_names[0]
    results = cli("predict", bundle, photos, *options, "--out", tmp_path / "out", "--json").json["results"]
    rows = [
        row.split() for file in sorted(tmp_path.glob("out/scored-labels/*")) for row in file.read_text().splitlines()
    ]
    scores = [found["score"] for record in results for found in record["detections"]]
    assert scores and [(row[0], float(row[5])) for row in rows] == [("2", score) for score in scores]


def test_csv_keeps_names_as_text(cli, bundle, dataset, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("=1+1.jpg", '夜, "2".jpg'):
        shutil.copy(dataset.split("val")[0].path, tmp_path / "in" / name)
    outcome = cli("predict", bundle, tmp_path / "in", "--format", "csv", "--out", tmp_path / "out", "--json")
    text = (tmp_path / "out/detections.csv").read_text(encoding="utf-8")
    rows, found = list(csv.DictReader(text[1:].splitlines())), outcome.json["results"][0]["detections"]
    assert text[0] == "\ufeff"
    assert [row["source"] for row in rows] == ["'=1+1.jpg"] * len(found) + ['夜, "2".jpg'] * len(found)
    assert [float(rows[0][side]) for side in ("left", "top", "right", "bottom")] == found[0]["xyxy"]
    assert (rows[0]["class"], float(rows[0]["score"])) == (found[0]["class"], found[0]["score"])


def test_the_manuals_lines_reach_supervision(bundle, dataset):
    supervision = pytest.importorskip("supervision")
    (lines,) = re.findall(r"```python\n(import supervision.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    detector = Detector(bundle)
    found = detector(dataset.split("val")[0].path)
    names = {"detector": detector, "found": found}
    exec(lines, names)
    theirs = names["detections"]
    assert isinstance(theirs, supervision.Detections) and len(theirs) == len(found) > 0
    assert np.array_equal(theirs.xyxy, found.xyxy) and np.array_equal(theirs.confidence, found.scores)
    assert list(theirs["class_name"]) == [detector.class_names[i] for i in theirs.class_id]


def test_labels_that_predict_wrote_lead_back_to_the_originals(cli, bundle, dataset, tmp_path):
    original = dataset.split("val")[0].path
    assert cli("predict", bundle, original, "--format", "coco", "--out", tmp_path / "out").status == 0
    for path in (tmp_path / "out", tmp_path / "out/coco-annotations.json"):
        assert [sample.path for sample in load_dataset(path).samples] == [original]


def test_a_correction_to_one_of_two_written_formats_is_not_passed_over(cli, bundle, photos, tmp_path):
    out = tmp_path / "labelled"
    cli("predict", bundle, photos, "--format", "coco,yolo", "--out", out)
    shutil.copytree(photos, out / "images")
    assert len(load_dataset(out).samples) == len(list(photos.iterdir()))
    with next((out / "labels").iterdir()).open("a") as label:
        label.write("0 0.5 0.5 0.9 0.9\n")
    assert cli("eval", bundle, "--data", out).refused("has different boxes")
