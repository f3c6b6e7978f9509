import json
from pathlib import Path

import pytest

from edgedet import Detector
from edgedet.bench.report.summary import headline, tiles
from edgedet.bench.result import read_result
from edgedet.core.bundle import Bundle, Stage
from edgedet.core.files import sha256
from edgedet.data.splits import tuning_split
from edgedet.data.synthetic import write_scenes
from edgedet.export.quantization import calibrator
from edgedet.export.quantization.calibration import read_views
from edgedet.metrics.budget import Budget, Judgement
from edgedet.metrics.scoring import detect_all
from edgedet.models.checkpoint import read_checkpoint
from edgedet.workflows.shared.models import model_name


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """A target with one runtime, since each runtime has its own search for an INT8 graph."""
    path = tmp_path_factory.mktemp("target") / "board.yaml"
    path.write_text("runtimes: [onnxruntime]\nprecisions: [int8, fp32]\nchannel_alignment: 16")
    return path


def test_a_bundle_holds_each_stage_and_no_path(bundle, dataset):
    opened = Bundle.open(bundle)
    assert opened.manifest.contract.input.shape == (1, 64, 96, 3)
    assert {variant.name: variant.rank for variant in opened.manifest.variants} == {
        "compiled-int8": 0,
        "openvino-int8": 1,
        "onnxruntime-int8": 2,
        "openvino-fp32": 3,
        "onnxruntime-fp32": 4,
    }
    assert set(opened.reference(Stage.SOURCE)) == {sha256(sample.path) for sample in dataset.split("val")}
    root = str(bundle.parents[1]).encode()  # of the checkpoint and the images too
    assert not any(root in path.read_bytes() or b"site-packages" in path.read_bytes() for path in bundle.iterdir())


def test_without_data_it_is_float_and_takes_a_shape_a_batch_and_classes(cli, trained, dataset, tmp_path):
    command = ["export", trained, "--imgsz", "96x128", "--batch", 2, "--classes", "square", "--out", tmp_path / "b"]
    assert {variant["precision"] for variant in cli(*command, "--json").json["variants"]} == {"fp32"}
    detector, paths = Detector(tmp_path / "b"), [sample.path for sample in dataset.split("val")[:5]]
    together, alone = detector.batch(paths), [detector(path) for path in paths]
    assert detector.class_names == ["square"] and sum(map(len, alone))
    assert all(a.xyxy == pytest.approx(b.xyxy, abs=1e-3) for a, b in zip(together, alone, strict=True))
    assert cli(*command).refused("already exists", "--overwrite")
    assert cli(*command, "--overwrite", "--precision", "int8").refused("give --data")
    assert Detector(tmp_path / "b").precision == "fp32"


def test_validation_images_decide_nothing_and_a_collapsed_model_is_not_written(
    cli, trained, scenes, dataset, board, tmp_path, monkeypatch
):
    judged, calibrated, calibrate = set(), set(), calibrator.calibrate
    monkeypatch.setattr(calibrator, "calibrate", lambda *given: calibrated.update(given[2]) or calibrate(*given))
    monkeypatch.setattr(calibrator, "_FALLBACK_STEPS", ())
    monkeypatch.setattr("edgedet.training.qat.STEPS", 1)
    run = []

    def detect_nothing_but_for_the_source(pipeline, samples):
        judged.update(sample.path for sample in samples)
        run.append(pipeline)  # the source comes first
        found = detect_all(pipeline, samples)
        return found if pipeline is run[0] else [boxes[:0] for boxes in found]

    monkeypatch.setattr("edgedet.metrics.budget.detect_all", detect_nothing_but_for_the_source)
    command = ["export", trained, "--data", scenes, "--calibration", "percentile", "--target", board]
    command += ["--out", tmp_path / "b"]
    refused = cli(*command, "--precision", "int8")
    assert refused.status == 1 and "mAP fell" in refused.err and not list(tmp_path.iterdir())
    fitting, tuning = ({sample.path for sample in part} for part in tuning_split(dataset.split("train")))
    assert judged == tuning and len(calibrated) == 128 and calibrated < fitting

    run.clear()
    summary = cli(*command, "--json").json
    assert {variant["precision"] for variant in summary["variants"]} == {"fp32"}
    assert "was left out" in summary["notes"][0]


def test_a_graph_that_validation_finds_over_the_budget_runs_only_by_name(
    cli, trained, scenes, board, tmp_path, monkeypatch
):
    (tmp_path / "harsh.yaml").write_text("method: percentile\npercentile: 70\nimages: 4")
    monkeypatch.setattr(Budget, "judge", lambda *_: Judgement(0, None))
    command = ["export", trained, "--data", scenes, "--calibration", tmp_path / "harsh.yaml", "--target", board]
    outcome = cli(*command, "--out", tmp_path / "both", "--json")
    verdicts = {(variant["precision"], variant["verdict"], variant["vetoed"]) for variant in outcome.json["variants"]}
    assert verdicts == {("int8", "over", True), ("fp32", "within", False)}
    assert outcome.status == 0 and "runs only if asked for" in outcome.json["notes"][-1]
    assert Detector(tmp_path / "both").precision == "fp32"
    assert Detector(tmp_path / "both", precision="int8").precision == "int8"

    outcome = cli(*command, "--precision", "int8", "--out", tmp_path / "int8")
    assert outcome.status == 1 and "over the budget of 1" in outcome.out


def test_int8_is_left_out_where_a_few_objects_are_all_the_evidence(cli, trained, tmp_path):
    few = write_scenes(tmp_path / "few", train=6, val=2, height=64, width=96, seed=3).parent / "images/train"
    summary = cli("export", trained, "--data", few, "--out", tmp_path / "b", "--json").json
    assert {variant["precision"] for variant in summary["variants"]} == {"fp32"}
    assert "too little evidence" in summary["notes"][0]
    refused = cli("export", trained, "--data", few, "--precision", "int8", "--out", tmp_path / "c")
    assert refused.status == 1 and "of 6 images" in refused.err and not (tmp_path / "c").exists()


def test_a_smaller_input_is_headlined_with_its_whole_loss(cli, trained, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("edgedet.workflows.bench._SECONDS", 0.05)
    options = ["--data", scenes, "--precision", "fp32", "--json"]
    exported = cli("export", trained, "--imgsz", 64, *options, "--out", tmp_path / "b").json
    own, small = (cli("eval", model, "--data", scenes, "--json").json["map"] for model in (trained, tmp_path / "b"))
    cli("bench", tmp_path / "b", *options, "--backend", "onnxruntime", "--out", tmp_path / "measured")
    result = read_result(tmp_path / "measured")
    assert own - small > 5 and result.parity == "pass"
    for verdict in (exported["verdict"], result.verdict):
        assert f"scores {small:.1f} mAP, {own - small:.2f} points below the source model" in verdict.partition("(")[0]
    assert headline(result).words.startswith(f"−{own - small:.2f} mAP") and headline(result).tone == "doubt"
    assert tiles(result)["mAP change"] == f"−{own - small:.2f}"


def test_a_model_that_was_trained_on_tiles_is_calibrated_and_judged_on_them(
    cli, trained, scenes, board, tmp_path, monkeypatch
):
    checkpoint = read_checkpoint(trained)
    checkpoint.with_info(training=checkpoint.info.training.model_copy(update={"tile": 90})).save(
        tmp_path / "tiled.safetensors"
    )
    (tmp_path / "few.yaml").write_text("method: minmax\nimages: 8")
    judged_tiles, calibrated_shapes = [], set()

    def judged(pipeline, samples):
        judged_tiles.append(pipeline.tile)
        return detect_all(pipeline, samples)

    def calibrated(*arguments):
        for view in read_views(*arguments):
            calibrated_shapes.add(view.shape[:2])
            yield view

    monkeypatch.setattr("edgedet.metrics.budget.detect_all", judged)
    monkeypatch.setattr("edgedet.export.quantization.calibration.read_views", calibrated)
    options = ["--data", scenes, "--target", board, "--calibration", tmp_path / "few.yaml", "--max-drop", 50]
    notes = cli("export", tmp_path / "tiled.safetensors", *options, "--out", tmp_path / "b", "--json").json["notes"]
    assert judged_tiles == [90, 90] and calibrated_shapes == {(64, 96), (60, 90)}
    assert "tiles of 90 px" in notes[0]


def test_calibrate_ranks_every_layer(cli, trained, scenes, tmp_path):
    ranked = cli("calibrate", trained, "--data", scenes, "--out", tmp_path, "--json").json["sensitivity"]
    assert (
        len(ranked) == 60
        and list(ranked.values()) == sorted(ranked.values(), reverse=True)
        and max(ranked.values()) > 0
    )
    assert json.loads((tmp_path / "calibration.json").read_text())["sensitivity"] == ranked


def test_the_official_weights_export_with_parity_on_real_images(cli, real_data, tmp_path):
    weights, data = real_data / "weights/yolov5n.pt", real_data / "coco/instances_val80.json"
    assert cli("export", weights, "--imgsz", "256x320", "--classes", "car,person", "--out", tmp_path / "b").status == 0
    exported = cli("eval", tmp_path / "b", "--data", data, "--json").json
    source = cli("eval", weights, "--data", data, "--imgsz", "256x320", "--classes", "car,person", "--json").json
    assert exported["map50"] > 30 and exported["map"] == pytest.approx(source["map"], abs=0.1)
    assert "GPL" in Bundle.open(tmp_path / "b").manifest.origin.licence


def test_fine_tuning_recovers_what_calibration_loses(cli, trained, scenes, tmp_path, monkeypatch):
    (tmp_path / "harsh.yaml").write_text("method: percentile\npercentile: 97\nimages: 16")
    (tmp_path / "board.yaml").write_text("runtimes: [openvino]\nprecisions: [int8]\nchannel_alignment: 16")
    monkeypatch.setattr(calibrator, "_FALLBACK_STEPS", ())
    monkeypatch.setattr("edgedet.training.qat.STEPS", 120)
    options = ["--calibration", tmp_path / "harsh.yaml", "--target", tmp_path / "board.yaml", "--max-drop", 27]
    outcome = cli("export", trained, "--data", scenes, *options, "--out", tmp_path / "b", "--json")
    assert "0 layers in float: mAP fell" in outcome.err and "fine-tuned" in outcome.json["notes"][0]
    assert outcome.status == 0


def test_a_plain_folder_calibrates_and_catches_a_collapse(cli, trained, scenes, board, tmp_path, monkeypatch):
    command = ["export", trained, "--data", scenes.parent / "images/val", "--max-drop", 4, "--precision", "int8"]
    command += ["--target", board]
    summary = cli(*command, "--out", tmp_path / "b", "--json").json
    assert "model-labelled" in summary["notes"][0] and "validation" not in summary
    exported, source = (
        cli("eval", model, "--data", scenes, "--json").json["map"] for model in (tmp_path / "b", trained)
    )
    assert source - exported < 4

    (tmp_path / "harsh.yaml").write_text("method: percentile\npercentile: 70")
    monkeypatch.setattr(calibrator, "_FALLBACK_STEPS", ())
    assert cli(*command, "--calibration", tmp_path / "harsh.yaml", "--out", tmp_path / "c").status == 1


@pytest.mark.parametrize(
    ("path", "name"),
    [("best.pt", "best"), ("hats.pt", "hats"), ("runs/hats/weights/best.pt", "hats"), ("hats/best.onnx", "hats")],
)
def test_a_model_is_named_after_its_run_only_where_the_path_names_one(path, name):
    assert model_name(Path(path)) == name
