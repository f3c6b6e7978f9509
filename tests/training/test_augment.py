from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edgedet.core.media.images import write_image
from edgedet.core.preprocess.letterbox import PAD_VALUE
from edgedet.core.preprocess.msrcr import msrcr
from edgedet.core.recipe import Augment, TrainSpec, load_recipe
from edgedet.data.dataset import Sample
from edgedet.training.augment import LabelledImage, augment
from edgedet.training.loader import TrainingImages, _Draw, batches
from edgedet.training.schedule import Schedule


@given(st.integers(0, 9999), st.sampled_from([1, 4, 9]))
def test_labels_follow_the_pixels(seed, mosaic):
    random = np.random.default_rng(seed)

    def draw():
        height, width = random.integers(50, 97, 2)
        left, top, class_id = random.integers(2, 20), random.integers(2, 20), random.integers(3)
        image = np.zeros((height, width, 3), np.uint8)
        image[top : top + 24, left : left + 20, class_id] = 255
        return LabelledImage(image, np.array([[class_id, left, top, left + 20, top + 24]], np.float32))

    image, labels = augment(draw(), draw, (64, 96), Augment(mosaic=mosaic, hue=0, saturation=0, brightness=0), random)
    assert image.shape == (64, 96, 3)
    for class_id, *xyxy in labels:
        left, top, right, bottom = np.rint(xyxy).astype(int)
        lit = np.pad(image[..., int(class_id)] > 127, 2)[top : bottom + 4, left : right + 4]
        assert lit[3:-3, 3:-3].all() and lit[2:-2, 2:-2].mean() > 0.6


def test_mosaic_nine_shows_more_images_than_mosaic_four():
    def most_seen(mosaic):
        random, counter = np.random.default_rng(0), iter(range(10**6))

        def draw():
            return LabelledImage(np.zeros((32, 32, 3), np.uint8), np.array([[next(counter), 0, 0, 32, 32]], np.float32))

        return max(len(augment(draw(), draw, (96, 96), Augment(mosaic=mosaic), random).labels) for _ in range(20))

    assert (most_seen(4), most_seen(9)) == (4, 9)


def test_ignored_regions_are_greyed_out_apart_from_their_targets(dataset):
    sample = replace(dataset.split("train")[0], ignore_xyxy=np.array([[0, 0, 96, 64]], np.float32))
    still = Augment(mosaic=1, scale=0, translate=0, mirror=False, hue=0, saturation=0, brightness=0)
    image, labels = TrainingImages([sample], Schedule.fit(TrainSpec(imgsz=96, augment=still), 1), "none")[
        _Draw(1, 0, 0)
    ]
    shown = (image != PAD_VALUE).any(axis=2).sum()
    assert shown == pytest.approx(sample.areas.sum(), rel=0.01) and np.allclose(labels[:, 1:], sample.xyxy)


@pytest.mark.parametrize(
    ("recipe", "images", "expected"),
    [
        ("st-yolov5", 150, (267, 8, 1, 57)),
        ("st-yolov5", 6400, (30, 16, 1, 1200)),
        ("st-yolov5-paper", 6400, (200, 32, 1, 600)),
        ("faster-rcnn-uav-paper", 2400, (14, 2, 16, 0)),
        ("yolov4-msrcr-paper", 1002, (125, 8, 8, 1000)),
    ],
)
def test_schedules_scale_to_the_data_unless_fixed(recipe, images, expected):
    schedule = Schedule.fit(load_recipe(recipe).train, images)
    assert (schedule.epochs, schedule.batch, schedule.accumulate, schedule.warmup_steps) == expected


def test_the_rate_warms_up_and_decays():
    schedule = Schedule.fit(TrainSpec(epochs=10, batch=10, lr=1, final_lr=0.1, warmup_iterations=9), 100)
    assert [schedule.learning_rate(step) for step in (0, 33, 99)] == pytest.approx([0.1, 0.7, 0.1])


def test_training_on_tiles_shows_objects_larger_and_keeps_their_labels_on_them(tmp_path):
    image = np.zeros((256, 256, 3), np.uint8)
    xyxy = np.array([[x, y, x + 16, y + 16] for x in range(8, 256, 48) for y in range(8, 256, 48)])
    for left, top, right, bottom in xyxy:
        image[top:bottom, left:right] = 255
    write_image(tmp_path / "a.png", image)
    sample = Sample.create(tmp_path / "a.png", (256, 256), xyxy, [0] * len(xyxy))
    still = Augment(mosaic=1, scale=0, translate=0, hue=0, saturation=0, brightness=0)
    pictures = TrainingImages([sample], Schedule.fit(TrainSpec(imgsz=64, tile=64, augment=still), 1), "none")
    widest = []
    for position in range(30):
        picture = pictures[_Draw(1, position, 0)]
        for left, top, right, bottom in np.rint(picture.labels[:, 1:]).astype(int):
            assert picture.image[top:bottom, left:right].min() > 200
        widest.append((picture.labels[:, 3] - picture.labels[:, 1]).max(initial=0))
    assert min(widest) <= 4 and np.median(widest) == 16


def test_a_tile_is_enhanced_by_itself_as_it_is_when_deployed(tmp_path):
    """The image's left half is dim, and a tile of it must still be stretched over all levels."""
    image = np.random.default_rng(0).integers(20, 26, (64, 512, 3), np.uint8)
    image[:, 256:] = np.random.default_rng(1).integers(0, 256, (64, 256, 3))
    write_image(tmp_path / "a.png", image)
    sample = Sample.create(tmp_path / "a.png", (512, 64), np.empty((0, 4)), [])
    still = Augment(mosaic=1, scale=0, translate=0, mirror=False, hue=0, saturation=0, brightness=0)
    schedule = Schedule.fit(TrainSpec(imgsz=64, tile=64, augment=still), 1)
    plain, enhanced = (TrainingImages([sample], schedule, enhance) for enhance in ("none", "msrcr"))
    draws = [_Draw(1, position, 0) for position in range(20)]
    dim_tiles = [draw for draw in draws if plain[draw].image.max() < 26]
    assert dim_tiles and all((enhanced[draw].image == msrcr(plain[draw].image)).all() for draw in dim_tiles)


def test_workers_share_the_cached_images_and_give_the_same_batches(dataset, monkeypatch):
    def first_batch(workers):
        samples = dataset.split("train")[:8]
        images = TrainingImages(samples, Schedule.fit(TrainSpec(imgsz=96, workers=workers), len(samples)), "none")
        return next(batches(images, 1, torch.device("cpu"), rank=0, processes=1))

    monkeypatch.setattr(TrainingImages, "__reduce_ex__", lambda *_: pytest.fail("the images were copied to a worker"))
    assert all(map(torch.equal, first_batch(workers=1), first_batch(workers=0)))
