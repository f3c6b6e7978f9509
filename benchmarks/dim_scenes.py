"""Makes a synthetic dim copy of a dataset: each photo as a small sensor would record it in little, uneven light."""

import hashlib

import cv2
import numpy as np
from yolo_files import write_description, write_sample

from edgedet.core.media.images import read_image
from edgedet.data.formats.loading import load_dataset

GAMMA = 2.2
STOPS_DARKER = (3, 7)  # the range for a whole image. It leaves mid-grey between levels 50 and 14
UNEVEN_STOPS = 1.5  # by how much a part of it may differ from that, either way
FULL_WELL = 4000  # the electrons that make white
READ_NOISE = 2  # in electrons


def dimmed(image, random):
    """Light is scaled where it is linear. Then come the photons' shot noise and the sensor's read noise."""
    stops = random.uniform(*STOPS_DARKER) + random.uniform(-UNEVEN_STOPS, UNEVEN_STOPS, (3, 3))
    exposure = 0.5 ** cv2.resize(stops, image.shape[1::-1])
    electrons = random.poisson((image / 255) ** GAMMA * exposure[..., None] * FULL_WELL)
    light = (electrons + random.normal(0, READ_NOISE, image.shape)) / FULL_WELL
    return np.rint(255 * light.clip(0, 1) ** (1 / GAMMA)).astype(np.uint8)


def write_dim_copy(source, folder):
    """A YOLO dataset with the source's names, labels and splits. Returns its data.yaml."""
    description = folder / "data.yaml"
    if description.is_file():
        return description
    dataset = load_dataset(source)
    for split in ("train", "val"):
        for sample in dataset.split(split):
            random = np.random.default_rng(list(hashlib.sha1(sample.path.name.encode()).digest()))
            image, objects = dimmed(read_image(sample.path), random), sample.select(~sample.crowd)
            write_sample(folder, split, sample.path.name, image, objects.xyxy, objects.class_ids)
    write_description(folder, dataset.class_names)
    return description
