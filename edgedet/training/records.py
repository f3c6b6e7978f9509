"""What a run leaves to look at: a CSV log, TensorBoard events, curves and pictures."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from torch.utils.tensorboard import SummaryWriter

from edgedet.core.detections import Detections
from edgedet.core.files import write_text
from edgedet.core.media.drawing import annotate, contact_sheet
from edgedet.core.media.images import write_image
from edgedet.training.loader import Batch

History = list[dict[str, float]]
LOG = "log.csv"


def log_epoch(folder: Path, history: History) -> None:
    """Write the whole CSV log, and a TensorBoard file of the newest epoch."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _columns(history), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: f"{value:.6g}" for key, value in row.items()} for row in history)
    write_text(folder / LOG, text.getvalue())
    with SummaryWriter(str(folder / "tensorboard")) as events:
        for key, value in history[-1].items():
            events.add_scalar(key, value, int(history[-1]["epoch"]))


def read_log(folder: Path) -> History:
    with (folder / LOG).open(encoding="utf-8-sig", newline="") as file:
        return [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(file)]


def _columns(history: History) -> list[str]:
    """Not every epoch is scored, so rows differ in their keys."""
    return list(dict.fromkeys(key for row in history for key in row))


def draw_curves(path: Path, history: History) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    titles = {"loss/": "Training loss", "tuning/": "AP on the tuning split"}
    for axes, (prefix, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for key in (column for column in _columns(history) if column.startswith(prefix)):
            rows = [row for row in history if key in row]
            axes.plot(
                [row["epoch"] for row in rows],
                [row[key] for row in rows],
                ".-",
                label=key.removeprefix(prefix),
            )
        axes.set(title=title, xlabel="epoch")
        axes.legend()
    figure.savefig(path, dpi=110)


def draw_batch(path: Path, batch: Batch, class_names: Sequence[str]) -> None:
    pictures, labels = [], batch.labels.numpy()
    for index, image in enumerate(batch.images.numpy()[:8]):
        rows = labels[labels[:, 0] == index]
        pictures.append(
            annotate(image, Detections(rows[:, 2:], np.ones(len(rows)), rows[:, 1].astype(int)), class_names)
        )
    write_image(path, contact_sheet(pictures))
