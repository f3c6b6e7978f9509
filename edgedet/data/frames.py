"""Finds and chooses images by their files and pixels alone: those of a folder or a split, or frames of videos."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from edgedet.core.errors import EdgedetError
from edgedet.core.files import exists, temporary_folder
from edgedet.core.media.folders import Listing
from edgedet.core.media.images import IMAGE_SUFFIXES, count_pages, may_have_16_bits, read_image, read_pages, write_image
from edgedet.core.media.pixel_range import PixelRange, common_range, to_8_bits
from edgedet.core.media.video import VIDEO_SUFFIXES, VideoFile, is_video
from edgedet.core.redaction import is_url
from edgedet.data.dataset import Sample

logger = logging.getLogger(__name__)

_MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
_ARCHIVE_SUFFIXES = frozenset({".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"})
_PAGED_SUFFIXES = frozenset({".tif", ".tiff", ".png", ".webp", ".gif"})
_MOST_HEADERS, _MOST_DECODED = 2000, 200  # images looked at for a pixel range
POOL_PER_CHOICE = 4  # `varied` looks at this many images for each that it gives
_THUMBNAIL = (8, 8)


class Media(NamedTuple):
    files: list[Path]
    passed_over: list[str]  # sentences that count and name the other files


def refuse_archive(path: Path) -> None:
    if path.suffix.lower() in _ARCHIVE_SUFFIXES and path.is_file():
        raise EdgedetError(f"{path} is an archive: unpack it, and give the folder")


def find_media(source: Path) -> Media:
    """A file by itself, or a folder's images and videos."""
    if not source.exists() and is_url(str(source)):  # its password must not be shown
        raise EdgedetError("this takes files, not a URL: record a clip from the camera, or use `edgedet watch`")
    if not exists(source):
        raise EdgedetError(f"{source} does not exist: give an image, a video or a folder of them")
    if not source.is_dir():
        refuse_archive(source)
        return Media([source], passed_over=[])
    listing = Listing(source)
    files, notes = listing.ending_in(_MEDIA_SUFFIXES), listing.passed_over(_MEDIA_SUFFIXES)
    if not files:
        raise EdgedetError(f"{source} holds no images or videos: {'; '.join(notes) or 'check the path'}")
    return Media(files, passed_over=notes)


def media_files(source: Path) -> list[Path]:
    """The files of `find_media`. What was passed over is logged."""
    files, notes = find_media(source)
    for note in notes:
        logger.warning(f"{source}: {note}")
    return files


def _has_pages(path: Path) -> bool:
    """Whether a file is a TIFF stack or an animation. One that cannot be read is left for its reader to report."""
    try:
        return path.suffix.lower() in _PAGED_SUFFIXES and count_pages(path) > 1
    except (EdgedetError, OSError):
        return False


def frames_of(path: Path) -> Iterable[np.ndarray]:
    """Every BGR picture in a file: a video's frames, a stack's pages, or the one image."""
    return VideoFile(path) if is_video(path) else read_pages(path)


@contextmanager
def still_images(media: Sequence[Path], most: int, held_out: Sequence[Sample] = ()) -> Iterator[list[Path]]:
    """Up to `most` image files, spread evenly over images and videos. A video's last as long as the block.

    The images of `held_out` samples are not among them, should `media` take in a dataset's own folders.
    """
    held_out_files = {sample.path.resolve() for sample in held_out}
    files = [file for file in media if file.resolve() not in held_out_files] if held_out_files else media
    if len(files) < len(media):
        logger.warning(f"{len(media) - len(files)} images are held out to judge the model, and were left out")
    stills: list[Path] = []
    recordings: list[Path] = []
    for file in files:
        if is_video(file) or _has_pages(file):
            recordings.append(file)
        else:
            stills.append(file)
    with temporary_folder() as folder:
        for number, recording in enumerate(recordings):
            stills += _sample_frames(recording, count=max(1, most // len(recordings)), folder=folder / str(number))
        yield _evenly_spread(stills, most)


def _evenly_spread(paths: Sequence[Path], most: int) -> list[Path]:
    indices = np.linspace(0, len(paths) - 1, min(most, len(paths))).astype(int)
    return [paths[index] for index in indices]


def pixel_range_of(samples: Sequence[Sample]) -> PixelRange | None:
    """The one scaling for the samples' 16-bit images, from up to 200 of them. None if there are none."""
    paths = sorted(sample.path for sample in samples if sample.path.suffix.lower() not in (".jpg", ".jpeg"))
    deep_paths = list(filter(may_have_16_bits, _evenly_spread(paths, _MOST_HEADERS)))
    return common_range(map(read_image, _evenly_spread(deep_paths, _MOST_DECODED)))


def _sample_frames(recording: Path, count: int, folder: Path) -> list[Path]:
    """From `count` to twice as many frames. The step doubles as they arrive, as stated lengths are often wrong."""
    kept: list[Path] = []
    step = 1
    for index, frame in enumerate(frames_of(recording)):
        if index % step == 0:
            suffix = ".jpg" if frame.dtype == np.uint8 else ".png"
            kept.append(folder / f"{recording.stem}-{index}{suffix}")
            write_image(kept[-1], frame)
        if len(kept) > 2 * count:
            for dropped in kept[1::2]:
                dropped.unlink()
            kept, step = kept[::2], 2 * step
    return kept


def varied(images: Sequence[Path], count: int, pixel_range: PixelRange | None = None) -> list[Path]:
    """`count` of shuffled images: the first half as they come, then each time the one least like those taken.

    So a rare night or glare scene is included, while ordinary ones still dominate.
    """
    pool = images[: POOL_PER_CHOICE * count]
    if len(pool) <= count:
        return list(pool)
    thumbnails = np.stack([_thumbnail(path, pixel_range) for path in pool])
    distance_to_chosen = np.full(len(pool), np.inf)
    chosen = []
    for turn in range(count):
        index = turn if turn < count / 2 else int(distance_to_chosen.argmax())
        chosen.append(pool[index])
        distance_to_new = np.square(thumbnails - thumbnails[index]).sum(axis=1)
        distance_to_chosen = np.minimum(distance_to_chosen, distance_to_new)
        distance_to_chosen[index] = -1
    return chosen


def _thumbnail(path: Path, pixel_range: PixelRange | None) -> np.ndarray:
    image = to_8_bits(read_image(path), pixel_range)
    return cv2.resize(image, _THUMBNAIL, interpolation=cv2.INTER_AREA).ravel().astype(float)
