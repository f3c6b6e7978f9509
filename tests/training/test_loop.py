import csv
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from edgedet.data.formats.loading import load_dataset
from edgedet.data.synthetic import write_scenes
from edgedet.models.checkpoint import read_checkpoint
from edgedet.training import loop
from edgedet.training.trainer import Trainer
from edgedet.workflows.compression import train_on


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    data = write_scenes(tmp_path_factory.mktemp("few") / "scenes", train=18, val=2, height=64, width=64)
    settings = ["model={width: 0.125, anchors: default}", "train={imgsz: 64, epochs: 4, batch: 4}"]
    return ["train", "demo", "--data", str(data), *(part for setting in settings for part in ("--set", setting))]


def log(folder):
    with (folder / "log.csv").open() as file:
        return [{key: value for key, value in row.items() if key != "seconds"} for row in csv.DictReader(file)]


def weights(folder):
    return read_checkpoint(folder / "best.safetensors").network.state_dict()


def test_a_run_leaves_its_records(trained):
    left = {path.name for path in trained.parent.glob("[!.]*")}
    assert left == {
        "best.safetensors",
        "run.json",
        "log.csv",
        "tensorboard",
        "curves.png",
        "batch.jpg",
        "predictions.jpg",
    }
    assert json.loads((trained.parent / "run.json").read_text())["result"]["validation"]["map50"] > 70
    assert [row["epoch"] for row in log(trained.parent)] == [str(epoch) for epoch in range(1, 17)]


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_killed_run_resumes_to_the_same_weights(cli, command, tmp_path, optimizer):
    longer = [*command, "--set", "train.epochs=10", "--set", f"train.optimizer={optimizer}"]
    assert cli(*longer, "--out", tmp_path / "whole").status == 0
    with subprocess.Popen(
        [sys.executable, "-m", "edgedet", *longer, "--out", tmp_path / "killed"], stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if line.startswith("Epoch 2/"))
        process.kill()
    assert "Resuming after epoch" in cli(*longer, "--out", tmp_path / "killed").err
    assert log(tmp_path / "killed") == log(tmp_path / "whole")
    torch.testing.assert_close(weights(tmp_path / "killed"), weights(tmp_path / "whole"), atol=0, rtol=0)


def test_a_finished_run_is_kept_and_never_replaced_unasked(cli, command, tmp_path):
    first = cli(*command, "--out", tmp_path, "--json")
    stored = (tmp_path / "best.safetensors").read_bytes()
    again = cli(*command, "--out", tmp_path, "--json")
    assert again.json == first.json and "Epoch" not in again.err
    assert cli(*command, "--set", "train.seed=1", "--out", tmp_path).refused("(schedule), in which seed was 0")
    assert (tmp_path / "best.safetensors").read_bytes() == stored
    assert cli(*command, "--set", "train.seed=1", "--out", tmp_path, "--overwrite").status == 0
    assert (tmp_path / "best.safetensors").read_bytes() != stored


def test_files_that_arrive_during_a_run_survive_it_and_the_next(cli, command, tmp_path, monkeypatch):
    names = ["log.csv", "best.safetensors", "resume.safetensors", "curves.png", "tensorboard/events.out.tfevents.1"]
    update = Trainer.update

    def update_as_files_arrive(self, batches, step, lr):
        if step == 0:
            (tmp_path / "tensorboard").mkdir()
            for name in names:
                (tmp_path / name).write_text("mine")
        if step == 4:
            raise KeyboardInterrupt
        return update(self, batches, step, lr)

    short = [*command, "--set", "train.epochs=2", "--out", tmp_path]
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "update", update_as_files_arrive)
        interrupted = cli(*short)
    assert interrupted.status == 130 and "To resume, run the same command again" in interrupted.err
    (tmp_path / "log.new-1.csv").write_text("edited")
    resumed = cli(*short)
    assert "Resuming after epoch 1" in resumed.err and resumed.refused("best.new-1.safetensors")
    assert cli(*short, "--json").json["checkpoint"] == str(tmp_path / "best.new-1.safetensors")
    assert read_checkpoint(tmp_path / "best.new-1.safetensors").info.epochs == 2
    assert (tmp_path / "log.new-1.edited-1.csv").read_text() == "edited"
    assert not (tmp_path / "resume.new-1.safetensors").exists()

    cli(*short, "--set", "train.epochs=1", "--overwrite")
    assert {(tmp_path / name).read_text() for name in names} == {"mine"}


def test_a_non_finite_loss_stops_with_the_last_checkpoint_intact(cli, command, tmp_path, monkeypatch):
    update = Trainer.update
    monkeypatch.setattr(Trainer, "update", lambda self, b, step, lr: update(self, b, step, lr if step < 8 else 1e38))
    assert cli(*command, "--out", tmp_path).refused("non-finite in epoch 3", "epoch 2 are intact")
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())


def test_training_stops_early_and_keeps_the_last_epoch_within_noise_of_the_best(cli, command, tmp_path, monkeypatch):
    score, figures = loop.score, iter([10.0, 50.0, 48.0, 30.0, 90.0])
    monkeypatch.setattr(loop, "score", lambda *given: score(*given).model_copy(update={"map": next(figures)}))
    done = cli(*command, "--set", "train={epochs: 9, patience: 2}", "--out", tmp_path, "--json")
    assert (done.json["epochs"], len(log(tmp_path))) == (3, 4) and "Kept epoch 3," in done.err


def test_further_training_keeps_its_last_epoch_and_leaves_its_start_as_it_was(cli, command, tmp_path, monkeypatch):
    assert cli(*command, "--set", "train.patience=1", "--out", tmp_path / "source").status == 0
    source = read_checkpoint(tmp_path / "source" / "best.safetensors")
    dataset = load_dataset(Path(command[command.index("--data") + 1]))
    score, figures = loop.score, iter([90.0, 10.0, 5.0])
    monkeypatch.setattr(loop, "score", lambda *given: score(*given).model_copy(update={"map": next(figures)}))

    further = train_on(source, dataset, epochs=3, out=tmp_path / "further")
    assert further.epochs == source.info.epochs + 3
    torch.testing.assert_close(source.network.state_dict(), weights(tmp_path / "source"), atol=0, rtol=0)
    assert not all(map(torch.equal, weights(tmp_path / "further").values(), weights(tmp_path / "source").values()))


def test_two_processes_train_as_one_that_accumulates(cli, command, tmp_path):
    """Each process sees the batch that the single one accumulates, so even the batch norms agree."""
    exact = [*command, "--set", "train={epochs: 1, amp: false, optimizer: sgd, lr: 0.01, final_lr: 1, batch: 16}"]
    assert cli(*exact, "--set", "train={batch: 8, effective_batch: 16}", "--out", tmp_path / "one").status == 0
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    arguments = [f"--master-port={port}", "-m", "edgedet", *exact, "--out", tmp_path / "two", "--json"]
    printed = subprocess.run([*launcher, *arguments], stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(printed)["epochs"] == 1
    one, two = (
        dict(read_checkpoint(tmp_path / name / "best.safetensors").network.named_parameters())
        for name in ("one", "two")
    )
    torch.testing.assert_close(two, one, atol=1e-5, rtol=0)
    assert float(log(tmp_path / "two")[0]["loss/box"]) == pytest.approx(
        float(log(tmp_path / "one")[0]["loss/box"]), rel=1e-3
    )
