import csv
import json
import shutil
from contextlib import closing

import numpy as np
import pytest

from edgedet.bench.diagnosis import DiagnosisOptions
from edgedet.bench.parity.labelled import steps, with_labelled_parity
from edgedet.bench.speed.stopwatch import TimedVariant, load_frames
from edgedet.core.bundle import Bundle, Stage
from edgedet.core.media.images import read_image, write_image
from edgedet.core.media.video import VideoWriter
from edgedet.data.formats.loading import load_dataset
from edgedet.data.synthetic import write_scenes
from edgedet.metrics.scoring import float_pipeline, score
from edgedet.runtime import streams

ONE = ("--backend", "onnxruntime", "--precision", "int8")


def test_parity_is_against_the_source_model(cli, result, bundle, trained, scenes):
    source, deployed = (cli("eval", model, "--data", scenes, "--json").json["map"] for model in (trained, bundle))
    assert result.stages["source model"].map == pytest.approx(source)
    assert result.stages["float graph"].map == pytest.approx(source, abs=0.01)
    assert (len(result.variants), result.within_budget) == (5, True)
    change = result.comparisons[result.variants[0].name].overall["map"]
    assert result.variants[0].drop == pytest.approx(source - deployed) == pytest.approx(-change.value, abs=0.01)
    assert change.low <= change.value <= change.high
    assert [loss.cause for loss in result.losses] == ["export", "precision"]
    assert sum(loss.map.value for loss in result.losses) == pytest.approx(change.value, abs=0.001)
    curve = result.curves[0].after
    assert sum(curve) / len(curve) == pytest.approx(result.variants[0].accuracy.map50, abs=0.1)


def test_the_result_says_how_it_was_measured_and_holds_no_path(result, measured, bundle):
    assert result.command == "edgedet bench bundle --data data.yaml --pictures 4 --duration 1"
    assert result.bundle_digest == Bundle.open(bundle).digest and result.soak.last.end_s >= 1
    for variant in result.variants:
        timing = variant.latency_ms
        assert timing.total.mean == pytest.approx(
            timing.preprocess.mean + timing.inference.mean + timing.postprocess.mean
        )
        assert sum(timing.histogram.values()) == timing.runs
        assert min(variant.threads, variant.pipelined_fps, variant.cold_start_s) > 0
        assert 20 < variant.peak_memory_mib < 400  # this process, with PyTorch, has more
    for file in ("result.json", "report.html", "report.md", "report.csv"):
        assert str(bundle.parent.parent) not in (measured / file).read_text(encoding="utf-8")


def test_each_step_gets_its_cause():
    built = [Stage.DENSE, Stage.RESIZED, Stage.PRUNED, Stage.FLOAT]
    assert [cause for cause, *_ in steps(built)] == ["input shape", "pruning", "export"]
    assert steps([Stage.SOURCE, Stage.TRAINED_SHAPE, Stage.FLOAT]) == [
        ("input shape", Stage.TRAINED_SHAPE, Stage.SOURCE),
        ("export", Stage.SOURCE, Stage.FLOAT),
    ]


def test_the_timed_frames_take_bounded_memory(dataset, tmp_path):
    write_image(tmp_path / "4k.jpg", np.zeros((2160, 3840, 3), np.uint8))
    assert sum(frame.nbytes for frame in load_frames([tmp_path / "4k.jpg"] * 48)) < 100e6
    assert len(load_frames([sample.path for sample in dataset.split("train")])) == 48


def test_tiles_are_compared_with_the_float_graph_in_the_same_tiles(cli, bundle, scenes):
    options = ["--data", scenes, "--backend", "onnxruntime", "--precision", "fp32", "--tile", 72, "--json"]
    tiled = cli("bench", bundle, *options).json
    assert (tiled["tile"], list(tiled["stages"]), tiled["parity"]) == (72, ["float graph"], "pass")
    assert tiled["variants"][0]["accuracy"]["map"] == pytest.approx(cli("eval", bundle, *options).json["map"])
    assert tiled["variants"][0]["drop"] == pytest.approx(0, abs=0.05)


def test_a_video_with_no_labels_gives_agreement(cli, bundle, dataset, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/gate.xyz").write_text("a recorder's own format")
    writer = VideoWriter(tmp_path / "site/現場.mp4", 25)
    for sample in dataset.split("val"):
        writer.write(read_image(sample.path))
    writer.close()
    outcome = cli("bench", bundle, "--source", tmp_path / "site", *ONE, "--out", tmp_path / "out", "--json")
    assert "gate.xyz" in outcome.json["notes"][-1] and "gate.xyz" not in outcome.err
    assert outcome.json == json.loads((tmp_path / "out" / "result.json").read_text(encoding="utf-8"))
    agreed = outcome.json["agreements"]["onnxruntime-int8"]
    assert (outcome.status, outcome.json["parity"], agreed["images"]) == (0, None, 40)
    assert agreed["kept"]["value"] > 80 and 80 < agreed["overlap"]["value"] < 100
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert outcome.json["pictures"] == [] and page.count('<img alt="現場-') == 4


def test_with_no_frames_it_times_generated_ones_and_a_missed_gate_exits_1(cli, bundle, tmp_path):
    outcome = cli("bench", bundle, *ONE, "--max-latency-ms", 1e-4, "--min-fps", 0.01, "--out", tmp_path / "out")
    assert outcome.status == 1 and (tmp_path / "out" / "report.html").is_file()
    for words in ("generated (synthetic)", "not scored", "Missed --max-latency-ms", "Met --min-fps"):
        assert words in outcome.out


def test_backgrounds_have_an_answer_that_meets_no_accuracy_gate(cli, bundle, tmp_path):
    data = write_scenes(tmp_path / "site", train=2, val=4, height=64, width=96, seed=5)
    for labels in (tmp_path / "site" / "labels" / "val").iterdir():
        labels.write_text("")
    outcome = cli("bench", bundle, "--data", data, *ONE, "--max-drop", 50, "--pictures", 0, "--json")
    assert (outcome.status, outcome.json["within_budget"], outcome.json["pictures"]) == (1, None, [])
    assert list(outcome.json["stages"]) == ["float graph"] and "hold no objects" in outcome.json["verdict"]
    assert outcome.json["variants"][0]["drop"] is None
    (tmp_path / "result.json").write_text(outcome.out)
    assert cli("report", tmp_path, tmp_path, "--out", tmp_path / "a.md", "--out", tmp_path / "a.csv").status == 0
    page, sheet = ((tmp_path / name).read_text(encoding="utf-8") for name in ("a.md", "a.csv"))
    assert "**Fail: missed --max-drop.**" in page and page.split("\n## ")[1].endswith("| – | – |\n")
    assert next(csv.DictReader(sheet.splitlines()))["gates"] == "missed"


def findings(result, bundle, dataset, opener=None):
    opened = Bundle.open(bundle)
    variants = {"variant": opener or (lambda: float_pipeline(opened))}
    options = DiagnosisOptions(thresholds=np.full(3, 0.25))
    timed = result.model_copy(update={"variants": [], "warnings": [], "max_drop": 1})
    return with_labelled_parity(timed, opened, dataset, variants, ["variant"], options, pictures=4)


def test_a_variant_that_finds_nothing_fails_and_its_pictures_show_the_loss(result, bundle, dataset):
    def blind():
        pipeline = float_pipeline(Bundle.open(bundle))
        pipeline.session.input[:] = 114
        outputs = [output - 100 for output in pipeline.session.run()]
        pipeline.session.run = lambda: outputs
        return pipeline

    found = findings(result, bundle, dataset, blind)
    assert (found.parity, found.within_budget, found.accuracies["variant"].map) == ("fail", False, 0)
    lost = [len(picture.before) for picture in found.pictures]
    assert lost == sorted(lost, reverse=True) and all(box.alone for box in found.pictures[0].before)


def test_boxes_of_unlabelled_classes_are_not_false_alarms(bundle, dataset, result):
    whole = result.comparisons["float graph"].overall["false_alarms"].after
    assert (
        findings(result, bundle, dataset.with_classes(["disc"])).comparisons["variant"].overall["false_alarms"].after
        <= whole
    )


def test_objects_beyond_the_cap_are_reported(result, bundle, tmp_path):
    data = write_scenes(tmp_path / "crowd", train=2, val=2, height=64, width=96, seed=5)
    rows = [f"0 {(index % 13 + 0.5) / 13} {(index // 13 + 0.5) / 10} 0.05 0.05" for index in range(130)]
    next((tmp_path / "crowd" / "labels" / "val").iterdir()).write_text("\n".join(rows))
    (warning,) = findings(result, bundle, load_dataset(data)).warnings
    assert warning.startswith("30 of 13") and "detection cap" in warning


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--max-drop 1", "give --data"),
        ("--classes disc", "give --data"),
        ("--min-recall 90", "give --data"),
        ("--data {data} --min-recall disk=90", "did you mean 'disc'"),
        ("--data {data} --thresholds", "--save-thresholds"),
        ("--duration 0", "--duration is 0"),
        ("--duration inf", "--duration is inf"),
        ("--max-latency-ms nan", "--max-latency-ms is nan"),
        ("--threads 0", "--threads is 0"),
        ("--tile 8", "--tile is 8"),
        ("--baseline {tmp}/no.json", "does not exist"),
        ("--baseline {tmp}/earlier", "there is no --data"),
    ],
)
def test_bad_options_are_refused_before_any_timing(cli, bundle, measured, scenes, tmp_path, options, words):
    shutil.copytree(measured, tmp_path / "earlier")
    outcome = cli("bench", bundle, *options.format(tmp=tmp_path, data=scenes).split(), "--out", tmp_path / "out")
    assert outcome.refused(words) and "Timing" not in outcome.err and not (tmp_path / "out").exists()


def test_a_camera_url_is_refused_without_its_password(cli, bundle):
    outcome = cli("bench", bundle, "--source", "rtsp://admin:hunter2@127.0.0.1/live")
    assert outcome.refused("not a URL") and "hunter2" not in outcome.err


@pytest.mark.parametrize(("threads", "images", "is_parallel"), [(None, 100, True), (None, 99, False), (1, 100, False)])
def test_many_images_are_scored_on_two_streams_unless_threads_are_given(
    bundle, dataset, monkeypatch, threads, images, is_parallel
):
    monkeypatch.setattr(streams, "usable_cores", lambda: 2)
    opened = Bundle.open(bundle)
    timed = TimedVariant(opened, opened.manifest.variants[0], threads=threads)
    samples = dataset.split("val")
    with closing(timed.open_to_score(images)) as scoring, closing(timed.open()) as single:
        assert isinstance(scoring, streams.ParallelPipeline) == is_parallel
        assert score(scoring, samples).map == score(single, samples).map
