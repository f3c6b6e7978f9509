import json
from pathlib import Path

import pytest

from edgedet import Detector, EdgedetError
from edgedet.bench.result import Latency, Timing
from edgedet.core.bundle import Bundle, Variant
from edgedet.core.target import load_target
from edgedet.data.synthetic import write_scenes
from edgedet.export.bundling import ExportOptions
from edgedet.models.checkpoint import read_checkpoint
from edgedet.pruning.fine_tuning import fine_tuning_spec
from edgedet.pruning.latency_table import LayerShape, Probe
from edgedet.pruning.search import Search
from edgedet.workflows.model_choice import objection_to_pruned

REMOTE = "description: a board\nruntimes: [onnxruntime]\nprecisions: [int8, fp32]\nchannel_alignment: 16\n"


@pytest.fixture
def board(tmp_path):
    """A target that is not this machine, so that no result hangs on timing."""
    (tmp_path / "board.yaml").write_text(REMOTE)
    return tmp_path / "board.yaml"


@pytest.fixture
def few_scenes(tmp_path):
    return write_scenes(tmp_path / "few", train=10, val=2, height=64, width=96)


@pytest.fixture(autouse=True)
def brief(brief_pruning, monkeypatch):
    monkeypatch.setattr("edgedet.workflows.bench._SECONDS", 0.05)


def test_build_shows_the_trade_and_redoes_only_what_changed(cli, trained, board, tmp_path, monkeypatch):
    out, scenes = tmp_path / "out", write_scenes(tmp_path / "scenes", train=48, val=30, height=64, width=96)
    command = ["build", "demo", "--data", scenes, "--weights", trained, "--imgsz", 96, "--epochs", 1, "--target", board]
    command += [
        "--set",
        "train.lr=0.0003",
        "--set",
        "prune={speedup: null, resize: false, epochs: 1}",
        "--out",
        out,
        "--json",
    ]
    (tmp_path / "few.yaml").write_text("method: peaks\nimages: 16")
    command += ["--set", f"calibration={tmp_path / 'few.yaml'}", "--max-drop", 12]
    goals = [1.05, 4, None]
    monkeypatch.setattr("edgedet.workflows.compression.first_speedup", lambda *_: goals[0])
    monkeypatch.setattr("edgedet.workflows.compression.next_speedup", lambda attempts, _: goals[len(attempts)])
    monkeypatch.setattr("edgedet.pruning.search._STEP_SHARE", 0.5)
    ample_time = "--set", "prune.time_limit=1e6"

    built = cli(*command, *ample_time)
    assert (built.status, built.json["chosen"]) == (0, "pruned")
    assert "estimate from aligned FLOPs" in built.json["reason"] and "Looking for ways to 1.05×" in built.err
    assert built.json["stages"]["dense"]["epochs"] == built.json["stages"]["prune"]["epochs"] == 2
    dense, gentle, ruined = built.json["result"]["build"]["models"]
    assert [model["name"] for model in (dense, gentle, ruined)] == ["dense", "pruned-1.05x", "pruned-4x"]
    assert gentle["ships"] and gentle["deployed_map"] > dense["map"] - 12 > ruined["deployed_map"]
    assert "over the budget of 12" in ruined["objection"] and ruined["speedup"] > gentle["speedup"] >= 1.05
    assert ruined["latency_ms"] is None  # as it was not measured on the board
    page = (out / "report.html").read_text(encoding="utf-8")
    assert built.json["reason"] in page and "edgedet bench" not in page and ruined["objection"] in page
    assert all(words in page for words in ("From the recipe demo", ">rejected<", "Suggested thresholds", "Confusion"))
    assert Detector(out / "bundle").class_names == ["disc", "square", "triangle"]

    same = cli(*command, *ample_time)
    assert same.json == built.json and "Epoch" not in same.err and "Stage: bench" not in same.err

    assert cli(*command, *ample_time, "--ship", "pruned-7x").refused("choose from dense, pruned-1.05x, pruned-4x")
    insisted = cli(*command, *ample_time, "--ship", "pruned-4x")
    assert (insisted.status, insisted.json["within_budget"]) == (1, False) and "Epoch" not in insisted.err
    vetoes = {variant.name: variant.vetoed for variant in Bundle.open(out / "bundle").manifest.variants}
    assert vetoes == {ruined["variant"]: False, "onnxruntime-fp32": False}

    unpruned = cli(*command, "--set", "prune.time_limit=1e-6", "--ship", "pruned-4x")
    assert unpruned.refused("only the dense model for --ship: pruning was skipped, as")

    monkeypatch.setattr("edgedet.workflows.compression.reason_to_skip", lambda *_: None)
    monkeypatch.setattr("edgedet.workflows.build._deliver", lambda *_: None)
    hurried = cli(*command, "--set", "prune.time_limit=1e-6")
    assert "no time to try 4×" in hurried.err and "pruned-1.05x model ships" in hurried.json["reason"]


def test_the_budget_does_not_count_from_a_dense_model_that_its_further_epochs_spoilt(
    cli, trained, board, tmp_path, monkeypatch
):
    def ruinous_spec(*given):
        return fine_tuning_spec(*given).model_copy(update={"lr": 0.1})

    monkeypatch.setattr("edgedet.workflows.compression.fine_tuning_spec", ruinous_spec)
    monkeypatch.setattr("edgedet.pruning.search._STEP_SHARE", 0.5)
    out, scenes = tmp_path / "out", write_scenes(tmp_path / "scenes", train=48, val=10, height=64, width=96)
    command = ["build", "demo", "--data", scenes, "--weights", trained, "--imgsz", 96, "--epochs", 1, "--target", board]
    settings = ["--set", "train.lr=0.0003", "--set", "prune={speedup: 1.05, resize: false, epochs: 1}"]
    built = cli(*command, *settings, "--max-drop", 12, "--ship", "dense", "--out", out, "--json")
    stages = built.json["stages"]
    assert stages["dense"]["validation"]["map"] < stages["train"]["validation"]["map"] - 10
    assert (out / "best.safetensors").read_bytes() == Path(stages["train"]["checkpoint"]).read_bytes()


@pytest.mark.parametrize(
    ("target", "pruned", "words"),
    [
        ("nvidia-gpu", {"int8": False, "fp16": False}, None),
        ("nvidia-gpu", {"fp16": False}, "only in FP16, and the dense model in INT8"),
        ("nvidia-gpu", {"int8": True, "fp16": False}, "loses 1.50 points on the validation split"),
        ("nvidia-gpu", {"int8": True, "fp16": True}, "loses 1.50 points on the validation split"),
        ("nvidia-gpu", {}, "none of its graphs"),
        ("cpu", {"fp32": False}, None),  # which a race here decides
    ],
)
def test_a_pruned_model_must_keep_the_dense_ones_precision_where_they_cannot_race(target, pruned, words):
    target = load_target(target)

    def variants(vetoed_by_precision):
        return [
            Variant(backend=target.runtimes[0], precision=precision, graph="a", vetoed=vetoed, validation_drop=1.5)
            for precision, vetoed in vetoed_by_precision.items()
        ]

    options = ExportOptions([target], profile=None, max_drop=1)
    objection = objection_to_pruned(variants({"int8": False, "fp16": False}), variants(pruned), options)
    assert words in objection if words else objection is None


def test_build_refuses_a_folder_of_other_files(cli, scenes, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert cli("build", "demo", "--data", scenes, "--out", tmp_path).refused("choose another --out")
    assert (tmp_path / "report.html").read_text() == "mine"


class TestPrune:
    def test_with_a_devices_table(self, cli, bundle, trained, scenes, board, tmp_path, monkeypatch):
        table = cli("profile", bundle, "--out", tmp_path / "table.json", "--json").json
        assert table["total_ms"] > table["inference_ms"] and len(table["probes"]) == 36
        for probe in table["probes"]:  # a device where only multiply-adds cost, in place of measured figures
            layer = probe["layer"]
            probe["ms"] = 1e-6 * layer["inputs"] * layer["outputs"] * layer["taps"] * layer["pixels"]
        table |= {"total_ms": 50, "inference_ms": 40, "backend": "onnxruntime"}
        (tmp_path / "table.json").write_text(json.dumps(table))
        command = ["prune", trained, "--data", scenes, "--target", board, "--epochs", 1, "--latency-ms", 46]
        assert cli(*command, "--out", tmp_path / "a").refused("needs --latency-table")
        command += ["--latency-table", tmp_path / "table.json", "--no-resize"]
        frames = write_scenes(tmp_path / "site", train=40, val=1, height=64, width=96, seed=7).parent / "images/train"
        outcome = cli(*command, "--frames", frames, "--out", tmp_path / "a", "--json")
        assert "Training on 328 images" in outcome.err  # 288 labelled and 40 that the source labels
        assert "The source model takes 50.00 ms, so that is 1.1× its speed" in outcome.err
        result = outcome.json
        assert result["speed"]["met"] and 40 < result["speed"]["latency_ms"] <= 46
        assert 0.75 < result["gflops"][1] / result["gflops"][0] < 0.95
        assert cli(*command, "--classes", "disc", "--out", tmp_path / "b").refused("another model or input size")
        assert cli(*command, "--target", "nvidia-gpu", "--out", tmp_path / "b").refused("of onnxruntime")
        assert cli(*command, "--latency-table", bundle / "manifest.json", "--out", tmp_path).refused("another kind")

        met = cli(*command, "--latency-ms", 60, "--out", tmp_path / "c", "--json").json
        assert met["validation"]["map"] == met["source_map"] == result["source_map"] and not met["replaced"]
        said = cli(*command, "--frames", frames, "--out", tmp_path / "a").out
        assert f"mAP: {met['source_map']:.1f} to" in said and "Head levels removed: p5" in said
        assert cli("prune", bundle, "--data", scenes, "--out", tmp_path / "d").refused("is a bundle")

    @pytest.mark.parametrize("winner", [64, 96])
    def test_the_better_finalist_is_kept_though_the_run_is_interrupted(
        self, cli, trained, few_scenes, board, tmp_path, monkeypatch, winner
    ):
        def interrupt(*_, **__):
            raise EdgedetError("interrupted")

        command = ["prune", trained, "--data", few_scenes, "--target", board, "--speedup", 1.02, "--epochs", 1]
        command += ["--out", tmp_path / "out"]
        monkeypatch.setattr(Search, "judged_map", lambda _, model: 50 + (model.info.imgsz == winner))
        with monkeypatch.context() as patch:
            patch.setattr("edgedet.workflows.prune.conclude", interrupt)
            assert cli(*command).refused("interrupted")

        resumed = cli(*command, "--json")
        assert "Epoch " not in resumed.err
        chosen, other = resumed.json["candidates"]
        assert (chosen["imgsz"], chosen["tuned_map"], other["tuned_map"]) == (winner, 51, 50)
        assert resumed.json["speed"]["speedup"] == chosen["speedup"] != other["speedup"]
        kept = read_checkpoint(tmp_path / "out/best.safetensors").info
        assert (kept.imgsz, bool(kept.replaced)) == (winner, winner == 96)
        loser = tmp_path / "out" / ("with-cuts.safetensors" if winner == 64 else "smaller-input/best.safetensors")
        assert read_checkpoint(loser).info.imgsz == other["imgsz"]
        assert "The ways to the goal" in cli(*command).out

    def test_an_unreachable_goal_gives_the_nearest_model_and_status_1(
        self, cli, trained, few_scenes, board, tmp_path, monkeypatch
    ):
        board.write_text(REMOTE.replace("16", "128"))
        monkeypatch.setattr("edgedet.pruning.search._STEP_SHARE", 0.5)
        options = "--speedup", 9, "--no-resize", "--epochs", 1, "--out", tmp_path / "a", "--json"
        outcome = cli("prune", trained, "--data", few_scenes, "--target", board, *options)
        assert (outcome.status, outcome.json["speed"]["met"]) == (1, False)
        assert (
            1 < outcome.json["speed"]["speedup"] < 9 and read_checkpoint(tmp_path / "a/best.safetensors").info.replaced
        )

    def test_on_this_machine_it_cuts_further_until_the_export_confirms(
        self, cli, trained, few_scenes, tmp_path, monkeypatch
    ):
        def timing(ms):
            return Timing(
                runs=1, fps=1, **dict.fromkeys(("total", "preprocess", "inference", "postprocess"), Latency.of([ms]))
            )

        def probe(channels, taps):
            layer = LayerShape(inputs=channels, outputs=channels, taps=taps, pixels=24, activation="silu")
            return Probe(layer=layer, ms=1e-6 * channels**2 * taps * 24)

        probes = [probe(channels, taps) for channels in (16, 32, 64, 128) for taps in (1, 9)]
        monkeypatch.setattr("edgedet.pruning.probes.isolated", lambda *_: probes)
        monkeypatch.setattr("edgedet.pruning.probes.time_variants", lambda *_: [timing(10)])
        measured = iter([9.8, 9.2])
        monkeypatch.setattr("edgedet.pruning.goal.race", lambda *_: [timing(10), timing(next(measured))])
        options = "--speedup", 1.05, "--no-resize", "--epochs", 1, "--out", tmp_path / "out", "--json"
        assert cli("prune", trained, "--data", few_scenes, *options).json["speed"] == {
            "basis": "measured with compiled-int8",
            "speedup": 10 / 9.2,
            "latency_ms": 9.2,
            "met": True,
        }


@pytest.mark.slow
def test_demo(cli, tmp_path):
    outcome = cli("demo", "--out", tmp_path, "--json")
    assert outcome.status == 0 and outcome.json["result"]["variants"][0]["accuracy"]["map50"] > 70
    assert "synthetic" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(list((tmp_path / "synthetic-pictures").glob("*.jpg"))) == 120
