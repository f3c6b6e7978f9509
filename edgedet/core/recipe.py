"""Recipes: a model, and how to train, prune and calibrate it. Each key's docstring is its line in the reference."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from edgedet.core.contract import Enhance, Suppression
from edgedet.core.errors import unknown_name
from edgedet.core.preprocess.tiles import SMALLEST_TILE
from edgedet.core.schema import Schema, validate
from edgedet.core.settings import merged, read_settings

SIZE_STEP = 32  # the coarsest stride: every input side is a multiple of it
MAX_SIDE = 4096
DEFAULT_MAX_DROP = 1.0
MOST_SPEEDUP = 10

Fraction = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=2 * SIZE_STEP, le=MAX_SIDE, multiple_of=SIZE_STEP)]
Anchors = list[list[tuple[PositiveFloat, PositiveFloat]]]
Upsampler = Literal["nearest", "bilinear", "transposed", "carafe"]
BoxLoss = Literal["ciou", "giou", "diou", "eiou", "focal-eiou"]


class Family(NamedTuple):
    """A kind of detector. Its network is named and not imported, as recipes are read without PyTorch too."""

    network: str  # a `Network` subclass, as module:class
    switches: set[str]  # the keys of `ModelSpec` that it has, beside those that every family has


_ANCHOR_FREE = {"depth", "p2", "p2_shortcut", "cbam", "reg_max", "depthwise_head"}
FAMILIES = {
    "yolov5": Family("edgedet.models.families.yolov5:YoloV5", {"depth", "p2", "p2_shortcut", "cbam", "anchors"}),
    "yolov5u": Family("edgedet.models.families.yolov5:YoloV5u", _ANCHOR_FREE),
    "yolov8": Family("edgedet.models.families.yolov8:YoloV8", _ANCHOR_FREE | {"max_channels"}),
    "yolo11": Family("edgedet.models.families.yolo11:Yolo11", _ANCHOR_FREE | {"max_channels", "c3k"}),
    "yolo26": Family("edgedet.models.families.yolo11:Yolo26", _ANCHOR_FREE | {"max_channels", "c3k"}),
    "yolov3": Family("edgedet.models.families.yolov3:YoloV3", {"depth", "spp", "context", "context_csp", "anchors"}),
    "yolov4": Family("edgedet.models.families.yolov4:YoloV4", {"depth", "p2", "p2_shortcut", "bottom_up", "anchors"}),
    "faster-rcnn": Family("edgedet.models.families.faster_rcnn:FasterRcnn", {"backbone", "fpn", "proposals"}),
}


class ModelSpec(Schema):
    """An architecture, with the pre- and post-processing that belongs to it."""

    family: str
    """`yolo11`, `yolo26`, `yolov8`, `yolov5u`, `yolov5`, `yolov3`, `yolov4` or `faster-rcnn`."""
    width: float = Field(default=1.0, gt=0, le=2)
    """Multiplies each layer's channels. It leaves a ResNet backbone whole."""
    depth: float = Field(default=1.0, gt=0, le=2)
    """Multiplies the number of blocks in each stage."""
    max_channels: int = Field(default=1024, ge=64, le=1024)
    """The cap on a stage's channels, before `width` scales them."""
    c3k: bool = False
    """C3k blocks in every stage, as YOLO11 and YOLO26 have from scale m up."""
    reg_max: int | None = Field(default=None, ge=1, le=64)
    """The bins of each box side's distribution. Default: the starting weights', or else the family's."""
    depthwise_head: bool | None = None
    """Depthwise convolutions in the class branch. Default: the starting weights', or else the family's."""
    upsample: Upsampler = "nearest"
    """How the neck enlarges its feature maps."""
    p2: bool = False
    """An extra head level at stride 4, for small objects."""
    p2_shortcut: bool | None = None
    """Add the path up from stride 4 to the stride-8 map, where the papers replace that map. Pretrained levels then
    start intact. Default: on if the starting weights have no stride-4 level, as in them if they have, or else off."""
    cbam: bool = False
    """CBAM attention after each block of the neck."""
    spp: bool = False
    """Spatial pyramid pooling at the top of the backbone."""
    context: Literal["none", "rfb", "rfbs"] = "none"
    """A receptive field block: RFB, or its lighter form RFBS."""
    context_csp: bool = False
    """Run the `context` block on only half of the channels."""
    bottom_up: bool = True
    """PANet's bottom-up path."""
    anchors: Literal["default", "auto", "kmeans"] | Anchors = "default"
    """`kmeans` fits each level's anchors to the training boxes, and `auto` does so only if the default anchors reach
    under 98% of them. Or give [width, height] pairs for each level, finest first."""
    backbone: Literal["resnet50", "resnet18", "vgg16"] = "resnet50"
    """The classifier that the detector is built on."""
    fpn: bool = True
    """A feature pyramid. Without one there is a single map, at stride 16."""
    proposals: int = Field(default=100, ge=1, le=1000)
    """The regions in each image that the box head classifies."""
    enhance: Enhance = "none"
    """`msrcr` brightens dim images. It is stored in the bundle, so training and deployment see the same pixels."""
    nms: Suppression = "hard"
    """`soft` is Gaussian Soft-NMS. `none`, for an anchor-free family, trains a head that needs no NMS."""

    @model_validator(mode="after")
    def _switches_fit_the_family(self) -> "ModelSpec":
        if self.family not in FAMILIES:
            raise ValueError(str(unknown_name("family", self.family, FAMILIES)))
        own_switches = FAMILIES[self.family].switches
        all_switches = {switch for family in FAMILIES.values() for switch in family.switches}
        for switch in sorted(all_switches - own_switches):
            if getattr(self, switch) != ModelSpec.model_fields[switch].default:
                raise ValueError(f"{self.family} has no `{switch}` switch: remove it")
        if self.nms == "none" and not own_switches >= _ANCHOR_FREE:
            raise ValueError(f"{self.family} has no one-to-one head, so it needs NMS: set `nms` to hard or soft")
        levels = len(self.strides)
        if isinstance(self.anchors, list) and (len(self.anchors) != levels or not all(self.anchors)):
            raise ValueError(f"anchors must be {levels} lists of [width, height], finest level first")
        return self

    @property
    def strides(self) -> list[int]:
        """Those of a YOLO head's levels."""
        return [4, 8, 16, 32] if self.p2 else [8, 16, 32]


class Augment(Schema):
    mosaic: Literal[1, 4, 9] = 4
    """How many images are tiled into each training image."""
    plain_tail: Fraction = 0.15
    """The share of the epochs, at the end, that have no mosaic."""
    scale: float = Field(default=0.5, ge=0, lt=1)
    """Images are zoomed by a random factor within 1 ± this."""
    translate: Fraction = 0.1
    """How far the view may move past the image's edge, as a share of its size."""
    mirror: bool = True
    """Flip half of the images left to right. Turn it off where direction matters, as with road signs."""
    hue: Fraction = 0.015
    """The largest random change of hue, as a share."""
    saturation: Fraction = 0.7
    """The largest random change of saturation, as a share."""
    brightness: Fraction = 0.4
    """The largest random change of brightness, as a share."""


class Distill(Schema):
    """How much a pruned model learns from its unpruned teacher, beside the labels."""

    features: NonNegativeFloat = 2.0
    """The weight of the loss against the teacher's neck features."""
    outputs: NonNegativeFloat = 1.0
    """The weight of the loss against the teacher's scores and boxes."""


class TrainSpec(Schema):
    """A schedule. What is left as None is fitted to the dataset's size."""

    imgsz: Side = 640
    """The input's long side in training. `--imgsz` sets this and `test_imgsz`."""
    test_imgsz: Side | None = None
    """The input's long side in scoring and export. Default: `imgsz`."""
    tile: int | None = Field(default=None, ge=SMALLEST_TILE)
    """Train on tiles with this long side, in the source image's pixels. Default: whole images."""
    epochs: PositiveInt | None = None
    """Passes over the training images. Default: 40,000 images' worth, but from 30 to 300."""
    iterations: PositiveInt | None = None
    """The length of training in updates, where `epochs` is not given."""
    batch: PositiveInt | None = None
    """Images in each pass, over all processes. Default: 16, or 8 below 400 images, or 4 below 32."""
    effective_batch: PositiveInt | None = None
    """Images in each update, reached by accumulating gradients. Default: `batch`."""
    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    """SGD has Nesterov momentum. `muon` learns faster from scratch, and leaves the outermost layers to AdamW."""
    lr: PositiveFloat = 0.001
    """The learning rate at its peak."""
    final_lr: Fraction = 0.01
    """The last learning rate, as a share of `lr`."""
    decay: Literal["linear", "cosine"] = "linear"
    """How the learning rate falls."""
    momentum: float = Field(default=0.9, gt=0, lt=1)
    """The momentum of SGD and Muon, and AdamW's first beta."""
    weight_decay: NonNegativeFloat = 0.05
    """The optimiser's weight decay."""
    warmup_epochs: NonNegativeFloat | None = None
    """How long the learning rate takes to rise. Default: a tenth of the epochs, and at most 3."""
    warmup_iterations: NonNegativeInt | None = None
    """The same in updates. It takes the place of `warmup_epochs`."""
    patience: PositiveInt | None = None
    """Stop after this many epochs with no gain. Default: half of the epochs, and at least 30."""
    box_loss: BoxLoss = "ciou"
    """A YOLO model's box loss."""
    class_gain: PositiveFloat | None = None
    """The weight of a YOLO model's class loss. Default: 0.5, or with anchors the number of classes / 160."""
    regions: PositiveInt = 128
    """The regions that Faster R-CNN samples from each training image."""
    augment: Augment = Augment()
    """Random changes to the training images."""
    distill: Distill = Distill()
    """How much a pruned model learns from the dense one, beside the labels."""
    amp: bool = True
    """Mixed precision: bf16 where the CPU or GPU has it, and fp16 on older GPUs."""
    cache: bool | None = None
    """Keep the resized images in memory. Default: if they fit in 2 GiB."""
    workers: NonNegativeInt | None = None
    """Processes that load images. Default: none on a CPU, and up to 8 with a GPU."""
    seed: NonNegativeInt = 0
    """Seeds the starting weights, the order of the images and their augmentation."""


class PruneSpec(Schema):
    enabled: bool = True
    """Whether `build` tries pruned models."""
    speedup: float | None = Field(default=None, gt=1, le=MOST_SPEEDUP)
    """How many times as fast as the dense model it should be, end to end. Default: the most that `max_drop` allows."""
    latency_ms: PositiveFloat | None = None
    """The end-to-end time to reach. It takes the place of `speedup`."""
    resize: bool = True
    """Allow a smaller input as one of the ways to the goal."""
    epochs: PositiveInt | None = None
    """The length of fine-tuning. Default: up to a third of training's epochs, or up to half if a goal is set."""
    time_limit: PositiveFloat = 2.0
    """The time that `build` may spend on compression, as a multiple of training's."""

    @property
    def has_goal(self) -> bool:
        return bool(self.speedup or self.latency_ms)


class Recipe(Schema):
    name: str
    description: str = ""
    """The line that `edgedet recipes` shows."""
    model: ModelSpec
    """The architecture."""
    weights: str | None = None
    """Starting weights, as for `--weights`. A path is relative to the working folder. Default: random."""
    train: TrainSpec = TrainSpec()
    """The schedule, losses and augmentation."""
    prune: PruneSpec = PruneSpec()
    """The pruning that `build` tries."""
    calibration: str = "default"
    """A calibration profile's name, or a YAML file."""
    max_drop: NonNegativeFloat = DEFAULT_MAX_DROP
    """The budget: the points of mAP that may be lost from the dense model to the deployed one."""
    ablation: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """For `edgedet ablate`: names, each with its changes to this recipe."""

    def variant(self, name: str) -> "Recipe":
        """This recipe with the changes that `ablation` lists under a name."""
        return validate(Recipe, merged(self.model_dump(), self.ablation[name]), f"variant '{name}' of {self.name}")


def load_recipe(name: str, overrides: Sequence[str] = ()) -> Recipe:
    """A built-in recipe or a YAML file, with `key.path=value` overrides."""
    return validate(Recipe, read_settings("recipes", name, overrides), f"recipe {name}")
