"""The accuracy of the models that a bundle came from, for comparing its variants with."""

from collections.abc import Sequence

from edgedet.bench.scoring import score
from edgedet.core.bundle import FLOAT_GRAPH, Bundle
from edgedet.core.files import sha256
from edgedet.data.dataset import Sample
from edgedet.metrics.accuracy import WORKING_MAP50, Accuracy
from edgedet.metrics.coco import coco_accuracy
from edgedet.runtime.backends import float_backend
from edgedet.runtime.pipeline import Pipeline

FLOAT_STAGE = "float graph"


def stage_accuracies(bundle: Bundle, samples: Sequence[Sample]) -> dict[str, Accuracy]:
    """From the stored detections if they cover these images. Otherwise the float graph is run."""
    contract = bundle.manifest.contract
    hashes = [sha256(sample.path) for sample in samples]
    stages = {}
    for stage in bundle.manifest.references:
        stored = bundle.reference(stage)
        if stored.keys() >= set(hashes):
            stages[stage] = coco_accuracy(samples, [stored[key] for key in hashes], contract.class_names)
    return stages or {FLOAT_STAGE: score(Pipeline(float_backend(bundle.file(FLOAT_GRAPH)), contract), samples)}


def verdict(stages: dict[str, Accuracy], name: str, deployed: Accuracy, max_drop: float) -> tuple[bool | None, str]:
    """Whether a variant keeps to the budget, and a sentence saying so. None where parity means nothing."""
    stage, source = next(iter(stages.items()))
    drop = source.drop_to(deployed)
    direction = "below" if drop > 0 else "above"
    change = f"{name} scores {deployed.map or 0:.1f} mAP, {abs(drop):.2f} points {direction} the {stage}"
    if drop > max_drop:
        return False, f"{change}: over the budget of {max_drop:g}."
    if (source.map50 or 0) < WORKING_MAP50:
        return (
            None,
            f"{change}, which at {source.map50 or 0:.1f} mAP50 is too weak for parity to mean anything.",
        )
    return True, f"{change}: within the budget of {max_drop:g}."
