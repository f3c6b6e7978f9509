"""Small detectors in each family's ONNX layout. Their PyTorch twins give the expected answers."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

NAMES = ["disc", "square", "triangle"]
STRIDES = (8, 16, 32)


def block(inputs, outputs, kernel=3, stride=1, groups=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs, momentum=1), nn.SiLU())


class Body(nn.Module):
    """One of each part that the real networks have: Focus, split halves, depthwise layers, attention, upsampling."""

    def __init__(self, focus):
        super().__init__()
        self.focus, self.stem = focus, block(12, 8) if focus else block(3, 8, stride=2)
        self.down = nn.ModuleList([block(8, 8, stride=2), block(12, 8, stride=2), block(8, 8, stride=2, groups=8)])
        self.half_only, self.last, self.qkv = block(4, 4), block(8, 8, stride=2), nn.Conv2d(8, 24, 1)
        self.join = block(16, 8, 1)

    def forward(self, x):
        if self.focus:
            x = torch.cat([x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)], 1)
        kept, worked = self.down[0](self.stem(x)).split([4, 4], 1)
        fine = self.down[1](torch.cat([kept, worked, worked + self.half_only(worked)], 1))
        middle = self.down[2](fine)
        coarse = self.last(middle)
        query, key, value = self.qkv(coarse).view(coarse.shape[0], 2, 12, -1).split([4, 4, 4], 2)
        coarse = coarse + (value @ (key.transpose(2, 3) @ query).softmax(2)).reshape(coarse.shape)
        return fine, self.join(torch.cat([nn.functional.interpolate(coarse, scale_factor=2.0), middle], 1)), coarse


def cells(x):
    rows, columns = torch.meshgrid(torch.arange(x.shape[2]), torch.arange(x.shape[3]), indexing="ij")
    return torch.stack([columns, rows], -1).reshape(-1, 2).float()


class Foreign(nn.Module):
    """`answer` is every row's centre, size and scores. `forward` puts them as the family's exporter would.

    A `stretch` other than 1 makes the boxes differ from those of any head that edgedet knows.
    """

    def __init__(self, family, classes, stretch):
        super().__init__()
        self.family, self.stretch, self.body = family, stretch, Body(focus=family.startswith("yolox"))
        widths = {"yolov5": [3 * (5 + classes)], "yolov8": [64, classes], "yolox": [4, 1, classes]}
        widths = widths.get(family.removesuffix("-decoded"), [4, classes])
        self.heads = nn.ModuleList(nn.ModuleList(nn.Conv2d(8, width, 1) for width in widths) for _ in STRIDES)
        self.mean = nn.Conv2d(16, 1, 1, bias=False)
        self.mean.weight.data = torch.arange(16.0).view(1, 16, 1, 1)
        for box, *_ in self.heads if widths[0] == 4 else ():
            box.bias.data += 1  # sides that lie outside their cell's centre

    def levels(self, images):
        for stride, x, layers in zip(STRIDES, self.body(images), self.heads, strict=True):
            yield stride, cells(x), [layer(x).flatten(2).transpose(1, 2) for layer in layers]

    def answer(self, images):
        tables = []
        for stride, cell, (box, *rest) in self.levels(images):
            if self.family == "yolov5":
                for index, row in enumerate(box.sigmoid().chunk(3, 2)):
                    size = (
                        (2 * row[..., 2:4]) ** (2 * self.stretch) * torch.tensor([1.5 + index, 3.25 - index]) * stride
                    )
                    tables.append(((2 * row[..., :2] - 0.5 + cell) * stride, size, row[..., 4:]))
            elif self.family.startswith("yolox"):
                tables.append(
                    ((box[..., :2] + cell) * stride, box[..., 2:].exp() * stride, torch.cat(rest, 2).sigmoid())
                )
            else:
                if self.family == "yolov8":
                    box = self.mean(box.reshape(box.shape[0], -1, 4, 16).permute(0, 3, 1, 2).softmax(1))[:, 0]
                before, after = box[..., :2], box[..., 2:]
                tables.append(
                    ((cell + 0.5 + (after - before) / 2) * stride, (before + after) * stride, rest[0].sigmoid())
                )
        centres, sizes, scores = (torch.cat(column, 1) for column in zip(*tables, strict=True))
        return centres, sizes * self.stretch, scores

    def forward(self, images):
        if self.family == "yolox":
            rows = [[box, *(x.sigmoid() for x in rest)] for *_, (box, *rest) in self.levels(images)]
            table = torch.cat([torch.cat(level, 2) for level in rows], 1)
            return torch.cat([table[..., :2], table[..., 2:4] + np.log(self.stretch), table[..., 4:]], 2)
        centres, sizes, scores = self.answer(images)
        if self.family != "end2end":
            table = torch.cat([centres, sizes, scores], 2)
            return table.transpose(1, 2) if self.family in ("yolov8", "yolo26") else table
        best, places = scores.flatten(1).topk(40)
        rows, class_ids = places // scores.shape[2], places % scores.shape[2]
        xyxy = torch.cat([centres - sizes / 2, centres + sizes / 2], 2).gather(1, rows[..., None].expand(-1, -1, 4))
        return torch.cat([xyxy, best[..., None], class_ids[..., None].float()], 2)


@dataclass
class Exported:
    path: Path
    network: Foreign
    options: list  # what the file cannot say of itself

    def planes(self, bgr):
        planes = torch.from_numpy(bgr).permute(0, 3, 1, 2).float()
        return planes if self.network.family.startswith("yolox") else planes.flip(1) / 255

    @torch.no_grad()
    def expected(self, bgr):
        """Every (x1, y1, x2, y2, score, class) of one image that fills the input, best first."""
        centres, sizes, scores = (part[0].numpy() for part in self.network.answer(self.planes(bgr[None])))
        if self.network.family.startswith(("yolov5", "yolox")):
            scores = scores[:, 1:] * scores[:, :1]
        rows, class_ids = np.unravel_index(np.argsort(-scores, axis=None), scores.shape)
        xyxy = np.hstack([centres - sizes / 2, centres + sizes / 2])
        return np.column_stack([xyxy[rows], scores[rows, class_ids], class_ids])


def save_onnx(network, example, path, metadata, opset=17, dynamic=False):
    axes = {"images": {0: "batch", 2: "height", 3: "width"}} if dynamic else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network, (example,), path, input_names=["images"], opset_version=opset, dynamic_axes=axes, dynamo=False
        )
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


@pytest.fixture(scope="session")
def to_onnx():
    return save_onnx


@pytest.fixture
def picture():
    """Smooth noise of any size, different for each seed."""

    def make(height=64, width=96, seed=0):
        coarse = torch.rand(1, 3, 12, 12, generator=torch.Generator().manual_seed(seed))
        smooth = nn.functional.interpolate(coarse, (height, width), mode="bilinear")
        return (255 * smooth[0]).byte().permute(1, 2, 0).contiguous().numpy()

    return make


@pytest.fixture
def foreign(tmp_path, picture):
    def make(family, names=NAMES, size=(64, 96), batch=1, stretch=1.0, metadata=None, **export):
        torch.manual_seed(0)
        network = Foreign(family, len(names), stretch)
        hints = ["--layout", "yolox", "--names", ",".join(names)] if family.startswith("yolox") else []
        exported = Exported(tmp_path / f"{family}.onnx", network, hints)
        network(exported.planes(np.stack([picture(seed=seed) for seed in range(8)])))  # sets the batch norms
        if metadata is None:
            metadata = {} if hints else {"stride": 32, "names": dict(enumerate(names))}
            if family in ("yolov8", "yolo26", "end2end"):
                metadata |= {"task": "detect", "imgsz": list(size), "end2end": family == "end2end", "license": "AGPL"}
        save_onnx(network.eval(), torch.zeros(batch, 3, *size), exported.path, metadata, **export)
        return exported

    return make


@pytest.fixture(scope="session")
def assert_among():
    def check(wanted, rows, pixels=0.01, score=1e-4):
        """Each wanted row of corners, score and class is one of `rows`."""
        assert len(wanted) and len(rows)
        errors = np.abs(np.asarray(wanted)[:, None] - np.asarray(rows)) / [*[pixels] * 4, score, 0.5]
        assert errors.max(axis=2).min(axis=1).max() < 1

    return check
