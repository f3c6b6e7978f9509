"""Measures a float graph's activations once, for every target's INT8 graph to be derived from."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
from pydantic import Field

from edgedet.core.contract import Contract
from edgedet.core.logging import track
from edgedet.core.media.images import read_image
from edgedet.core.media.pixel_range import to_8_bits
from edgedet.core.parallel import ahead, usable_cores
from edgedet.core.preprocess.tiles import tile_shape, windows
from edgedet.core.schema import Schema
from edgedet.export.graph import Graph
from edgedet.export.patterns import saturating_inputs
from edgedet.export.quantization.placement import weighted_layers
from edgedet.export.quantization.profile import CalibrationProfile
from edgedet.export.quantization.ranges import Histogram
from edgedet.runtime.backends.table import onnx_session
from edgedet.runtime.pipeline import Pipeline

_SATURATED = -8.0  # below this, SiLU, Mish and hard-swish are within 0.003 of zero

Ranges = dict[str, tuple[float, float]]  # the lowest and highest value that INT8 should cover, by tensor


class Calibration(Schema):
    profile: CalibrationProfile
    images: int
    ranges: Ranges
    tight_ranges: Ranges = Field(default_factory=dict)  # the other choice of the `auto` method
    channel_means: dict[str, list[float]]  # of each layer's input, by tensor
    sensitivity: dict[str, float] = Field(default_factory=dict)  # by layer, the worst first


def calibrate(
    model: onnx.ModelProto,
    contract: Contract,
    images: Sequence[Path],
    profile: CalibrationProfile,
    tensors: Sequence[str],
    tile: int | None = None,
) -> Calibration:
    """Find the ranges of `tensors`, which the lowerings' `calibrated_tensors` give, over some images."""
    graph = Graph(model)
    layer_inputs = {node.input[0] for node in weighted_layers(graph)}
    histograms = {name: Histogram() for name in tensors}
    summed_means = {name: np.zeros(graph.shapes[name][1], np.float32) for name in histograms if name in layer_inputs}

    def count(batch: dict[str, np.ndarray], names: list[str]) -> None:
        for name in names:
            values = batch[name]
            histograms[name].add(values)
            if name in layer_inputs:
                channel_means = values.reshape(*values.shape[:2], -1).mean(axis=2).mean(axis=0)
                summed_means[name] += channel_means

    cores = usable_cores()
    names_by_core = [list(histograms)[core::cores] for core in range(cores)]
    batches = 0
    with ThreadPoolExecutor(cores) as pool:
        for batch in watch_tensors(model, contract, tensors=histograms, images=images, tile=tile, label="Calibrating"):
            list(pool.map(partial(count, batch), names_by_core))
            batches += 1

    saturating = saturating_inputs(graph)
    tight_ranges: Ranges = {}
    if profile.method == "auto":
        least_error = profile.model_copy(update={"method": "mse"})
        tight_ranges = _choose_ranges(histograms, least_error, saturating)
    return Calibration(
        profile=profile,
        images=len(images),
        ranges=_choose_ranges(histograms, profile, saturating),
        tight_ranges=tight_ranges,
        channel_means={name: (total / batches).astype(float).round(5).tolist() for name, total in summed_means.items()},
    )


def watch_tensors(
    model: onnx.ModelProto,
    contract: Contract,
    *,
    tensors: Iterable[str],
    images: Sequence[Path],
    tile: int | None,
    label: str,
) -> Iterator[dict[str, np.ndarray]]:
    """The values of a float graph's tensors for each batch of images, which get the deployment pre-processing.

    The first images fill up the last batch.
    """
    graph = Graph(model)
    graph.outputs = list(dict.fromkeys(tensors))
    threads = max(1, usable_cores() // 2)  # an export scores its float graph on the others meanwhile
    pipeline = Pipeline(onnx_session(graph.to_model().SerializeToString(), threads), contract)
    batch = contract.input.batch
    batches = math.ceil(len(images) / batch)
    views = read_views([images[index % len(images)] for index in range(batches * batch)], contract, tile)
    for _ in track(range(batches), label):
        pipeline.prepare(list(islice(views, batch)))
        yield dict(zip(graph.outputs, pipeline.session.run(), strict=True))


def read_views(images: Sequence[Path], contract: Contract, tile: int | None) -> Iterator[np.ndarray]:
    """What the network is shown of each image: all of it or, with a `tile`, one seeded tile of every other one."""
    spec = contract.input
    random = np.random.default_rng(0)
    for index, image in enumerate(ahead(map(read_image, images))):
        if tile is None or index % 2:
            yield image
            continue
        whole_image, *tiles = windows(image.shape[:2], tile_shape(tile, spec.height, spec.width))
        left, top, right, bottom = tiles[random.integers(len(tiles))] if tiles else whole_image
        yield to_8_bits(image, spec.pixel_range)[top:bottom, left:right]


def _choose_ranges(histograms: dict[str, Histogram], profile: CalibrationProfile, saturating: set[str]) -> Ranges:
    ranges = {}
    for name, histogram in histograms.items():
        low, high = histogram.choose_range(profile)
        ranges[name] = (max(low, _SATURATED) if name in saturating else low), high
    return ranges
