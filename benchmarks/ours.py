"""edgedet's sides of a race. Each function gives a callable from a BGR frame to boxes."""

from pathlib import Path

from edgedet import Detector
from edgedet.core.thresholds import DEFAULT_IOU, DEFAULT_SCORE


def bundle(path, **options):
    return Detector(path, **options)


def eager(path, shape, score=DEFAULT_SCORE):
    """A checkpoint in PyTorch, with the same pre- and post-processing."""
    from edgedet.models.loading import load_model
    from edgedet.models.torch_backend import torch_pipeline

    pipeline = torch_pipeline(load_model(Path(path)), *shape)
    return lambda frame: next(pipeline.detect([frame], score, DEFAULT_IOU))
