"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edgedet.core.errors import EdgedetError
from edgedet.core.files import from_system

_DATA_HELP = "A YOLO data.yaml, a COCO JSON file, or a Pascal VOC or VisDrone folder. Repeatable, to merge them."


def split_at_commas(given: list[str] | None) -> list[str] | None:
    """The items in all of a repeatable option's values."""
    if not given:
        return None
    return [item.strip() for item in from_system(",".join(given)).split(",")]


RecipeName = Annotated[str, Argument(metavar="RECIPE", help="A name from `edgedet recipes`, or a YAML file.")]
Model = Annotated[
    Path, Argument(metavar="MODEL", help="A bundle, a .safetensors checkpoint, a YOLO .pt file or an ONNX file.")
]
Exportable = Annotated[
    Path, Argument(metavar="MODEL", help="A .safetensors checkpoint, a YOLO .pt file or an ONNX file.")
]
Trained = Annotated[Path, Argument(metavar="CHECKPOINT", help="A .safetensors checkpoint or a YOLO .pt file.")]
BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A folder written by `export` or `build`.")]
Data = Annotated[list[Path], Option(metavar="PATH", help=_DATA_HELP)]
OptionalData = Annotated[list[Path] | None, Option(metavar="PATH", help=_DATA_HELP)]
Classes = Annotated[
    list[str] | None, Option(metavar="A,B", callback=split_at_commas, help="Keep only these classes. Repeatable.")
]
ClassMap = Annotated[
    list[str] | None,
    Option("--class-map", metavar="OLD=NEW", help="Rename or merge the dataset's classes. Repeatable."),
]
WorkingScore = Annotated[
    float, Option(metavar="SCORE", help="The score at which precision, recall and mistakes are counted.")
]
Thresholds = Annotated[
    bool, Option("--thresholds", help="Use the scores by class that `eval --save-thresholds` stored in the bundle.")
]
MinMap = Annotated[float | None, Option(metavar="POINTS", help="Gate: mAP must be shown to be at least this.")]
MinRecall = Annotated[
    list[str] | None,
    Option(metavar="[CLASS=]PERCENT", help="Gate: recall must be shown to be at least this. Repeatable."),
]
MinPrecision = Annotated[
    list[str] | None,
    Option(metavar="[CLASS=]PERCENT", help="Gate: precision must be shown to be at least this. Repeatable."),
]
Pictures = Annotated[
    int | None,
    Option(
        metavar="N",
        help="0 keeps your images out of the page. N also stores them in the result, and bench shows N disputed ones.",
    ),
]
Layout = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="An ONNX file's family: yolov5, yolov8, yolo11, yolo26, end2end or yolox. Default: its metadata.",
    ),
]
Names = Annotated[
    str | None,
    Option(
        metavar="NAMES", help="An ONNX file's classes: A,B, a text file, a data.yaml or coco. Default: its metadata."
    ),
]
Out = Annotated[Path, Option(metavar="FOLDER", help="The folder to write to.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
Device = Annotated[
    str | None, Option(metavar="NAME", help="PyTorch's device, such as cpu or cuda. Default: a GPU if there is one.")
]
Targets = Annotated[
    list[str] | None,
    Option(
        metavar="NAME",
        help="The device: a name from `edgedet devices`, or a YAML file. Repeatable. Default: this machine.",
    ),
]
Weights = Annotated[
    str | None,
    Option(metavar="SOURCE", help="Starting weights: a path, a URL, hf:OWNER/NAME, or none. Default: the recipe's."),
]
Epochs = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Passes over the training images. Default: fitted to the dataset's size."),
]
TrainSize = Annotated[
    int | None, Option(metavar="PIXELS", help="The input's long side, to train and test at. Default: the recipe's.")
]
InputSize = Annotated[
    str | None, Option(metavar="HxW|N", help="The input's height and width, or its long side. Default: as trained.")
]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a recipe's key, as in train.lr=0.0005. Repeatable."),
]
MaxDrop = Annotated[
    float | None,
    Option(
        min=0,
        metavar="POINTS",
        help="The budget: the points of mAP that compression may cost. Default: 1, or a recipe's own.",
    ),
]
Calibration = Annotated[str, Option(metavar="PROFILE", help="A calibration profile's name, or a YAML file.")]
Backend = Annotated[
    str | None,
    Option(metavar="NAME", help="Such as compiled, openvino, onnxruntime or tensorrt. Default: the fastest here."),
]
Precision = Annotated[
    str | None, Option(metavar="NAME", help="int8, fp16 or fp32. Default: the fastest within the budget.")
]
Tile = Annotated[
    int | None, Option(metavar="PIXELS", help="Also look at overlapping tiles with this long side, for small objects.")
]
Iou = Annotated[float, Option(metavar="IOU", help="The overlap above which NMS drops a box.")]


def limits_of(given: list[str] | None) -> list[str] | None:
    """From values of `--min-recall` or `--min-precision`, which may hold class names in any script."""
    return [from_system(text) for text in given] if given else None


def class_map_of(pairs: list[str] | None) -> dict[str, str] | None:
    """From values of `--class-map`, each of which is `OLD=NEW[,OLD=NEW]`."""
    class_map: dict[str, str] = {}
    for pair in split_at_commas(pairs) or ():
        old, _, new = (part.strip() for part in pair.partition("="))
        if not (old and new):
            raise EdgedetError(f"--class-map {pair}: expected OLD=NEW, such as pedestrian=person")
        if class_map.setdefault(old, new) != new:
            raise EdgedetError(f"--class-map makes '{old}' both '{class_map[old]}' and '{new}': keep one")
    return class_map or None
