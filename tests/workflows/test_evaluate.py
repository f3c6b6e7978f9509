import csv
import json
import os
import shutil

import numpy as np
import pytest

from edgedet import Detector, api
from edgedet.core.bundle import Bundle
from edgedet.core.errors import EdgedetError
from edgedet.data.dataset import class_counts
from edgedet.data.splits import tuning_split
from edgedet.runtime import streams

FLOAT = ("--backend", "onnxruntime", "--precision", "fp32")


def test_the_page_has_pictures_and_the_stored_result_has_none(cli, bundle, scenes, dataset, tmp_path):
    outcome = cli("eval", bundle, "--data", scenes, *FLOAT, "--out", tmp_path / "out", "--json")
    stored = (tmp_path / "out" / "result.json").read_text(encoding="utf-8")
    assert outcome.status == 0 and json.loads(stored) == outcome.json and "jpeg" not in stored
    assert str(tmp_path.parent) not in stored
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "data:image/jpeg" in page and "Suggested thresholds" in page

    confusion, samples = np.array(outcome.json["confusion"]), dataset.split("val")
    detected = np.concatenate([d.class_ids for d in Detector(bundle, precision="fp32").batch(s.path for s in samples)])
    assert confusion.sum(axis=1)[:-1].tolist() == class_counts(samples, 3).tolist()
    assert confusion.sum(axis=0)[:-1].tolist() == np.bincount(detected).tolist()
    with (tmp_path / "out" / "report.csv").open(encoding="utf-8-sig") as file:
        disc = next(row for row in csv.DictReader(file) if row["class"] == "disc")
    assert float(disc["threshold_recall"]) == pytest.approx(100 * confusion[0, 0] / confusion[0].sum(), abs=0.001)

    cli("eval", bundle, "--data", scenes, *FLOAT, "--out", tmp_path / "out", "--overwrite", "--pictures", 0)
    assert "data:image" not in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_folders_that_are_not_named_in_utf_8_lose_no_result(cli, bundle, scenes, tmp_path):
    latin = tmp_path / os.fsdecode("café".encode("latin-1"))
    shutil.copytree(scenes.parent, latin)
    assert cli("eval", bundle, "--data", latin, *FLOAT, "--out", latin / latin.name, "--json").status == 0
    assert cli("report", latin / latin.name, "--out", tmp_path / "all.md").status == 0
    assert "on caf? (caf?)" in (tmp_path / "all.md").read_text(encoding="utf-8")


def test_only_labelled_classes_have_rows(bundle, scenes):
    result = api.evaluate(bundle, scenes, classes=["square"], min_recall={"square": 50}, min_map=99)
    assert (result.confusion_classes, np.shape(result.confusion)) == (["square"], (2, 2))
    assert [gate.passed for gate in result.gates] == [False, True] and result.missed


def test_thresholds_are_chosen_on_the_tuning_split_and_used_only_when_asked(cli, bundle, scenes, dataset, tmp_path):
    copy, images = shutil.copytree(bundle, tmp_path / "bundle"), scenes.parent / "images" / "val"
    with pytest.raises(EdgedetError, match="--save-thresholds"):
        Detector(copy, thresholds=True)
    command = ["eval", copy, "--data", scenes, *FLOAT, "--json"]
    suggested = cli(*command, "--suggest", "precision=97", "--save-thresholds").json["suggestion"]
    thresholds = suggested["thresholds"]
    assert suggested["tuning_images"] == len(tuning_split(dataset.split("train"))[1])
    assert len(thresholds) == 3 and min(thresholds.values()) > 0.25
    assert cli(*command, "--thresholds").json["operating_points"] == suggested["by_class"]

    def count(**options):
        detector = Detector(copy, backend="onnxruntime", precision="fp32", **options)
        return sum(map(len, detector.batch(sorted(images.iterdir()))))

    predicted = cli("predict", copy, images, *FLOAT, "--thresholds", "--no-annotate", "--out", tmp_path / "p", "--json")
    expected = suggested["overall"]["found"] + suggested["overall"]["false_alarms"]
    assert count() > count(thresholds=True) == sum(len(r["detections"]) for r in predicted.json["results"]) == expected

    manifest = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps(manifest | {"name": "exported again"}))
    assert cli(*command, "--thresholds").refused("another export")


def test_saving_the_thresholds_of_some_classes_keeps_those_of_the_others(bundle, scenes, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    options = {"backend": "onnxruntime", "precision": "fp32", "save_thresholds": True}
    of_all = api.evaluate(copy, scenes, suggest="f1", **options).suggestion.thresholds
    of_disc = api.evaluate(copy, scenes, suggest="recall=30", classes=["disc"], **options).suggestion.thresholds
    assert len(of_all) == 3 and of_disc["disc"] != of_all["disc"]
    assert Bundle.open(copy).stored_thresholds() == of_all | of_disc


@pytest.mark.parametrize(
    ("written", "typo", "words"),
    [
        ("0.4", "0.4,", ["not valid JSON", "correct it"]),
        ("0.4", "40", ["scores.disc", "got 40", "correct it"]),
        ('"scores"', '"score"', ["did you mean 'scores'", "correct it"]),
        ('"disc"', '"disk"', ["did you mean 'disc'"]),
        ('"format_version"', '"a"', ["no format version"]),
    ],
)
def test_a_typo_in_the_thresholds_is_named_and_the_file_is_kept(cli, bundle, scenes, tmp_path, written, typo, words):
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    Bundle.open(copy).store_thresholds({"disc": 0.4}, goal="f1")
    text = (copy / "thresholds.json").read_text().replace(written, typo)
    (copy / "thresholds.json").write_text(text)
    for option in ("--thresholds", "--save-thresholds"):
        assert cli("eval", copy, "--data", scenes, option).refused("thresholds.json", *words)
    assert (copy / "thresholds.json").read_text() == text


def test_a_goal_that_is_missed_on_the_scored_images_is_named(bundle, scenes, tmp_path):
    options = {"backend": "onnxruntime", "precision": "fp32", "out": tmp_path / "out"}
    suggestion = api.evaluate(bundle, scenes, suggest="precision=100", **options).suggestion
    with_false_alarms = [name for name, point in suggestion.by_class.items() if point.false_alarms]
    assert suggestion.by_class and suggestion.short_of_goal == with_false_alarms
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert ("the goal is missed" in page) == bool(with_false_alarms)


def test_suggesting_without_training_images_says_why_they_are_needed(cli, bundle, scenes, tmp_path):
    config = {"val": str(scenes.parent / "images" / "val"), "names": ["disc", "square", "triangle"]}
    (tmp_path / "data.yaml").write_text(json.dumps(config))
    assert cli("eval", bundle, "--data", tmp_path / "data.yaml", "--suggest", "f1").refused("chosen on training images")


def test_a_file_name_as_out_is_refused(cli, bundle, scenes, tmp_path):
    assert cli("eval", bundle, "--data", scenes, "--out", tmp_path / "page.html").refused("a folder")
    assert not (tmp_path / "page.html").exists()


def test_report_says_which_of_two_models_is_better_or_that_it_cannot_tell(cli, bundle, trained, scenes, tmp_path):
    runs = {"float": [bundle, *FLOAT], "source": [trained], "small": [trained, "--imgsz", 64]}
    for name, model in runs.items():
        (tmp_path / f"{name}.json").write_text(cli("eval", *model, "--data", scenes, "--json").out)
    reported = cli("report", *(tmp_path / f"{name}.json" for name in runs), "--out", tmp_path / "all.md")
    assert reported.status == 0 and "source is better" in reported.out
    text = (tmp_path / "all.md").read_text(encoding="utf-8")
    own, small = (json.loads((tmp_path / f"{name}.json").read_text())["map"] for name in ("source", "small"))
    assert "| float | source | Cannot tell |" in text
    assert f"| source | small | source is better | −{own - small:.2f} |" in text
    assert f"| source | {json.loads((tmp_path / 'source.json').read_text())['runner']} | 64×96 | {own:.1f} |" in text
    assert "Threads" not in text
    pair, *others = cli(
        "report", tmp_path / "source.json", tmp_path / "small.json", "--out", tmp_path / "2.md", "--json"
    ).json["pairs"]
    assert not others and (pair["first"], pair["second"], pair["better"]) == ("source", "small", "source")
    assert pair["change"]["value"] == pytest.approx(small - own, abs=0.01)
    assert cli("report", tmp_path / "all.md", "--out", tmp_path / "again.md").refused("finished report", "result.json")
    assert cli("bench", bundle, "--baseline", tmp_path / "float.json").refused("a result of eval")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--min-recall 0.95", "percentage"),
        ("--min-precision disc=", "percentage"),
        ("--min-recall =90", "names no class"),
        ("--min-recall disc=90,square=90", "once for each"),
        ("--min-recall 80,disc=90", "once for each"),
        ("--min-map 0.5", "percentage"),
        ("--min-recall cat=90", "unknown class"),
        ("--min-map 50 --protocol visdrone", "COCO"),
        ("--suggest best", "give f1"),
        ("--suggest f1 --split train", "training images"),
        ("--split valid", "did you mean 'val'"),
        ("--score 25", "--score is 25"),
    ],
)
def test_bad_options_are_refused_and_write_nothing(cli, bundle, scenes, tmp_path, options, words):
    outcome = cli("eval", bundle, "--data", scenes, *FLOAT, *options.split(), "--out", tmp_path / "out")
    assert outcome.refused(words) and not (tmp_path / "out").exists()


def test_classes_can_be_given_in_several_options(cli, bundle, scenes, dataset):
    first, second, _ = dataset.class_names
    repeated = cli("eval", bundle, "--data", scenes, "--classes", first, "--classes", second, "--json").json
    listed = cli("eval", bundle, "--data", scenes, "--classes", f"{first},{second}", "--json").json
    assert [name for name, scores in repeated["classes"].items() if scores["objects"]] == [first, second]
    assert repeated["map"] == listed["map"]


@pytest.mark.parametrize("tile", [None, 64])
def test_scoring_on_two_streams_changes_no_figure(bundle, scenes, monkeypatch, tile):
    alone = api.evaluate(bundle, data=scenes, tile=tile)
    opened, open_parallel = [], streams.ParallelPipeline
    monkeypatch.setattr(streams, "_LEAST_IMAGES", 1)
    monkeypatch.setattr(streams, "usable_cores", lambda: 2)
    monkeypatch.setattr(streams, "ParallelPipeline", lambda parts: opened.append(len(parts)) or open_parallel(parts))
    side_by_side = api.evaluate(bundle, data=scenes, tile=tile)
    assert opened == [2]
    assert side_by_side.classes == alone.classes
