"""Reading and writing video files.

PyAV does the work where the `video` extra is installed. The base install has only OpenCV, which keeps a video's first
size throughout, cannot always tell that a file is cut short, and writes video that browsers do not play.
"""

import errno
import math
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import cv2
import numpy as np

from edgedet.core.errors import EdgedetError
from edgedet.core.files import is_file

VIDEO_SUFFIXES = frozenset(
    {
        *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".flv", ".mkv", ".webm", ".ogv", ".ivf", ".mxf"),
        *(".avi", ".divx", ".wmv", ".asf", ".mpg", ".mpeg", ".vob", ".mod", ".tod", ".ts", ".mts", ".m2ts", ".dav"),
        *(".h264", ".264", ".h265", ".265", ".hevc", ".m1v", ".m2v", ".mjpg", ".mjpeg", ".dv", ".y4m"),
    }
)
DEFAULT_FPS = 25.0
_TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}

Fault = Literal["cut short", "damaged"]
OnPacket = Callable[[Any, bool], None]  # takes a decoded PyAV packet, and whether its frames are shown rotated


def has_pyav() -> bool:
    return find_spec("av") is not None


def _library() -> ModuleType:
    """The module with the `Reader` and the `Writer` to use. It is imported only now, as PyAV is slow to load."""
    if has_pyav():
        from edgedet.core.media import video_pyav

        return video_pyav
    from edgedet.core.media import video_opencv

    return video_opencv


def is_video(path: Path) -> bool:
    """By its name; a GIF is one if it moves."""
    if path.suffix.lower() != ".gif":
        return path.suffix.lower() in VIDEO_SUFFIXES
    from PIL import Image

    try:
        with Image.open(path) as image:
            return getattr(image, "is_animated", False)
    except (OSError, IndexError, Image.DecompressionBombError):
        return False  # whoever reads it as an image will say what is wrong


def rotate_clockwise(image: np.ndarray, degrees: int) -> np.ndarray:
    """Turn an image by a multiple of 90 degrees."""
    return cv2.rotate(image, _TURNS[degrees % 360]) if degrees % 360 else image


def with_square_pixels(image: np.ndarray, pixel_aspect: float) -> np.ndarray:
    """Stretch an image whose pixels are `pixel_aspect` times as wide as they are high. Its height stays."""
    height, width = image.shape[:2]
    shown_width = max(1, round(width * pixel_aspect))
    return image if shown_width == width else cv2.resize(image, (shown_width, height), interpolation=cv2.INTER_CUBIC)


def fit_frame(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """An image at a video's size, padded with black. It is scaled unless it only lacks the pixel that makes it even."""
    own_height, own_width = image.shape[:2]
    if not (0 <= width - own_width <= 1 and 0 <= height - own_height <= 1):
        scale = min(width / own_width, height / own_height)
        own_width, own_height = max(1, int(own_width * scale)), max(1, int(own_height * scale))
        image = cv2.resize(image, (own_width, own_height), interpolation=cv2.INTER_AREA)
    if (own_width, own_height) == (width, height):
        return image
    return cv2.copyMakeBorder(image, 0, height - own_height, 0, width - own_width, cv2.BORDER_CONSTANT)


def even_size(image: np.ndarray) -> tuple[int, int]:
    """The width and height of a video that holds the image, as 4:2:0 needs even sides."""
    height, width = image.shape[:2]
    return width + width % 2, height + height % 2


def not_a_video(path: Path) -> EdgedetError:
    return EdgedetError(f"{path} is damaged or not a video: replace it, or convert it to MP4")


class VideoFile:
    """A video's frames, as upright BGR arrays with square pixels.

    The file is open only while it is iterated. One that is cut short or damaged gives every frame that it can, and then
    raises `EdgedetError`.
    """

    def __init__(self, path: Path) -> None:
        if not is_file(path):
            raise EdgedetError(f"video {path} {'is a folder' if path.is_dir() else 'does not exist'}: check the path")
        self._path = path
        self._reader = _library().Reader(path)
        self.fps: float = self._reader.fps
        self.stated_frames: int = self._reader.stated_frames  # an estimate; 0 if unknown

    def __iter__(self) -> Iterator[np.ndarray]:
        return (frame for _, frame in self.timed())

    def timed(self, on_packet: OnPacket | None = None) -> Iterator[tuple[float, np.ndarray]]:
        """Each frame after its time in seconds from the first, by the container's timestamps. Times always rise.

        Only PyAV calls `on_packet`.
        """
        frames, seconds, last_stamp = 0, -1 / self.fps, math.inf
        for stamp, image in self._reader.frames(on_packet):
            # Stamps may be missing (NaN), or start again where two recordings were joined.
            seconds += stamp - last_stamp if stamp > last_stamp else 1 / self.fps
            frames, last_stamp = frames + 1, stamp
            yield round(seconds, 6), image
        count = f"{frames} of {self.stated_frames} frames" if self.stated_frames > frames else f"{frames} frames"
        if not frames:
            raise not_a_video(self._path)
        if self._reader.fault == "cut short":
            raise EdgedetError(f"{self._path} is cut short, after {count}: copy it again")
        if self._reader.fault == "damaged":
            raise EdgedetError(f"{self._path} is damaged, and gave only {count}: copy it again")


class VideoWriter:
    """Writes an MP4 file whose size is that of the first frame. A failed write raises `OSError`."""

    def __init__(self, path: Path, fps: float) -> None:
        self._path, self._fps = path, fps
        self._writer: Any = None

    def write(self, image: np.ndarray) -> None:
        if self._writer is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._size = even_size(image)
            self._writer = _library().Writer(self._path, fps=self._fps, size=self._size)
        self._writer.write(fit_frame(image, *self._size))

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer and not (writer.close() and self._path.exists()):
            raise OSError(errno.EIO, "the video could not be written whole", self._path.name)
