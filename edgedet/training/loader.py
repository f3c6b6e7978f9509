"""Batches of augmented images. Each depends only on the seed, epoch and position, so a resumed run repeats them."""

import math
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from edgedet.core.contract import Enhance
from edgedet.core.media.images import read_image
from edgedet.core.media.pixel_range import PixelRange, to_8_bits
from edgedet.core.parallel import usable_cores
from edgedet.core.preprocess.letterbox import PAD_VALUE, place, resize_into
from edgedet.core.preprocess.msrcr import msrcr
from edgedet.data.dataset import Sample
from edgedet.data.input_size import fitted_size
from edgedet.training.augment import LabelledImage, augment, random_tile
from edgedet.training.schedule import Schedule

_MOST_CACHED_BYTES = 2 << 30  # of resized images, unless the recipe says whether to cache them
_TILE_SHARE = 0.8  # the rest are whole images, which tiled detection looks at too
# Forked workers share the cached images. From Python 3.14 on, the default would copy them into each worker, and would
# also run the user's script again in it.
_START_METHOD = "fork" if sys.platform == "linux" else None


class Batch(NamedTuple):
    images: Tensor  # (B, height, width, 3) uint8 BGR
    labels: Tensor  # (N, 6): image in the batch, class, then xyxy in pixels


class _Draw(NamedTuple):
    """One item of the stream. Its epoch and position in it seed its augmentation."""

    epoch: int
    position: int
    sample: int


class _View(NamedTuple):
    """An image as it is read, and perhaps cached, before any augmentation."""

    sample: Sample
    size: tuple[int, int]  # the height and width that it must fit in
    enhance: Enhance


class TrainingImages(Dataset[LabelledImage]):
    def __init__(
        self, samples: Sequence[Sample], schedule: Schedule, enhance: Enhance, pixel_range: PixelRange | None = None
    ) -> None:
        self.samples, self.schedule, self._enhance = samples, schedule, enhance
        self._pixel_range = pixel_range
        spec = schedule.spec
        self.size = fitted_size(spec.imgsz, samples)
        self._views = [_View(sample, self.size, enhance) for sample in samples]
        if spec.tile:  # then each image is also kept at the scale at which a tile fills the input
            zoom = spec.imgsz / spec.tile
            for sample in samples:
                zoomed_size = math.ceil(sample.height * zoom), math.ceil(sample.width * zoom)
                self._views.append(_View(sample, zoomed_size, enhance="none"))
        cache_bytes = 3 * sum(math.prod(view.size) for view in self._views)
        use_cache = cache_bytes <= _MOST_CACHED_BYTES if spec.cache is None else spec.cache
        self._cache = []
        if use_cache:
            with ThreadPoolExecutor(usable_cores()) as pool:
                self._cache = list(pool.map(self._read, self._views))

    def __getitem__(self, draw: _Draw) -> LabelledImage:
        spec = self.schedule.spec
        random = np.random.default_rng([spec.seed, draw.epoch, draw.position])
        options = spec.augment
        if not self.schedule.uses_mosaic(draw.epoch):
            options = options.model_copy(update={"mosaic": 1})

        def any_other() -> LabelledImage:
            return self._source(int(random.integers(len(self.samples))), random)

        return augment(self._source(draw.sample, random), any_other, size=self.size, spec=options, random=random)

    def _source(self, index: int, random: np.random.Generator) -> LabelledImage:
        tiled = self.schedule.spec.tile and random.random() < _TILE_SHARE
        index += len(self.samples) if tiled else 0
        resized = self._cache[index] if self._cache else self._read(self._views[index])
        if not tiled:
            return resized
        tile = random_tile(resized, self.size, random)
        # Deployment enhances each tile by itself, and MSRCR's result depends on all that it is shown.
        return tile._replace(image=msrcr(tile.image)) if self._enhance == "msrcr" else tile

    def _read(self, view: _View) -> LabelledImage:
        """Resized as deployment would. Crowds and ignored regions are greyed out, apart from the targets in them."""
        sample = view.sample
        source = to_8_bits(read_image(sample.path), self._pixel_range)
        fit = place(source.shape, view.size)
        image = np.empty((fit.height, fit.width, 3), np.uint8)
        resize_into(source, image, view.enhance)
        scale = np.array([fit.width / sample.width, fit.height / sample.height] * 2, np.float32)
        targets = sample.xyxy[~sample.crowd] * scale
        hidden = np.concatenate([sample.ignore_xyxy, sample.xyxy[sample.crowd]]) * scale
        if len(hidden):
            mask = np.zeros(image.shape[:2], bool)
            for regions, value in ((hidden, True), (targets, False)):
                for left, top, right, bottom in np.rint(regions).astype(int):
                    mask[top:bottom, left:right] = value
            image[mask] = PAD_VALUE
        return LabelledImage(image, np.column_stack([sample.class_ids[~sample.crowd], targets]))


def batches(
    images: TrainingImages, first_epoch: int, device: torch.device, rank: int, processes: int
) -> Iterator[Batch]:
    """This process's batches, from `first_epoch` to the end of the schedule."""
    schedule = images.schedule

    def draws() -> Iterator[list[_Draw]]:
        epoch_length = schedule.steps_per_epoch * schedule.accumulate * processes * schedule.batch
        for epoch in range(first_epoch, schedule.epochs + 1):
            shuffled = np.random.default_rng([schedule.spec.seed, epoch]).permutation(len(images.samples))
            order = np.resize(shuffled, epoch_length)  # repeats or drops a few, to make whole batches
            for start in range(rank * schedule.batch, epoch_length, processes * schedule.batch):
                yield [_Draw(epoch, position, order[position]) for position in range(start, start + schedule.batch)]

    workers = schedule.spec.workers
    if workers is None:  # on a CPU, they would only take cores from the network
        spare_cores = max(0, usable_cores() // processes - 1)
        workers = min(8, spare_cores) if device.type == "cuda" else 0
    loader = DataLoader(
        images,
        batch_sampler=draws(),
        collate_fn=_collate,
        num_workers=workers,
        worker_init_fn=_start_worker,
        multiprocessing_context=_START_METHOD if workers else None,
        pin_memory=device.type == "cuda",
    )
    return iter(loader)


def _collate(items: list[LabelledImage]) -> Batch:
    labels = [np.insert(item.labels, 0, index, axis=1) for index, item in enumerate(items)]
    images = np.stack([item.image for item in items])
    return Batch(torch.from_numpy(images), torch.from_numpy(np.concatenate(labels)))


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
