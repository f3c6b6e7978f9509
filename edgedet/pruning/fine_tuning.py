"""How a pruned model is trained back to health."""

from edgedet.core.recipe import SIZE_STEP, TrainSpec
from edgedet.models.checkpoint import Checkpoint
from edgedet.models.network import Network
from edgedet.models.surgery import layer_widths
from edgedet.pruning.cost import gflops
from edgedet.training.schedule import Schedule

# Of training's rate. A high one spoils a network that is nearly whole, but one that is deeply cut has further to go.
_RATE, _DEEP_CUT_RATE = 0.4, 1.2
_DEEP_CUT = 0.7  # deep cuts leave less than this share of the multiply-adds
_RECOVERY_EPOCHS = 20


def fine_tuning_spec(source: Checkpoint, epochs: int | None, images: int) -> TrainSpec:
    """The model's own training settings at a gentler rate, by default for half as many epochs, or all of a few."""
    trained = source.info.training or TrainSpec(imgsz=source.info.imgsz)
    trained_epochs = Schedule.fit(trained, images).epochs
    changes = {
        "epochs": epochs or max(trained_epochs // 2, min(trained_epochs, _RECOVERY_EPOCHS)),
        "lr": trained.lr * _RATE,
        "warmup_epochs": None,
        "warmup_iterations": None,
        "seed": trained.seed + 1,
    }
    return trained.model_copy(update=changes)


def spec_for(model: Checkpoint, source: Checkpoint, spec: TrainSpec) -> TrainSpec:
    """The source's `fine_tuning_spec`, for a model that was pruned from it: its images shrink as its input did."""
    steps = max(2, round(spec.imgsz * model.info.imgsz / source.info.imgsz / SIZE_STEP))
    size = model.info.imgsz, model.info.imgsz
    resized = spec.model_copy(update={"imgsz": steps * SIZE_STEP})
    if gflops(model.network, size) >= _DEEP_CUT * gflops(source.network, size):
        return resized
    # Muon wins back more of a deep cut than AdamW, and takes the same rate. SGD's rate would be far too high for it.
    optimizer = "sgd" if spec.optimizer == "sgd" else "muon"
    return resized.model_copy(update={"lr": spec.lr * _DEEP_CUT_RATE / _RATE, "optimizer": optimizer})


def has_same_layers(model: Checkpoint, source: Checkpoint) -> bool:
    return model.info.replaced == source.info.replaced and layer_widths(model.network) == layer_widths(source.network)


def teacher_for(model: Checkpoint, source: Checkpoint) -> Network | None:
    """A model that only has a smaller input starts as the source's equal on such images, and has nothing to learn."""
    return None if has_same_layers(model, source) else source.network
