"""Reading and writing video files."""

import errno
import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from edgedet.core.errors import EdgedetError

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".wmv"})
_LEAST_SHARE = 0.95

# FFmpeg would print its own account of a bad file beside our one line.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")


class VideoFile:
    """A video's frames, as BGR arrays. It can be iterated once."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise EdgedetError(f"video {path} does not exist: check the path")
        self._capture = cv2.VideoCapture(str(path.resolve()))
        if not self._capture.grab():
            raise EdgedetError(f"{path} is damaged or not a video: replace it, or convert it to MP4")
        self.fps = self._capture.get(cv2.CAP_PROP_FPS) or 25.0
        self._stated_frames = int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))
        self._path = path

    def __iter__(self) -> Iterator[np.ndarray]:
        frames, seconds = 0, 0.0
        try:
            ok, frame = self._capture.retrieve()
            while ok:
                frames, seconds = frames + 1, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                yield frame
                ok, frame = self._capture.read()
        finally:
            self._capture.release()
        # With a variable frame rate the stated count is only an estimate, but the stated duration holds.
        if max(frames, seconds * self.fps + 1) < _LEAST_SHARE * self._stated_frames - 2:
            raise EdgedetError(
                f"{self._path} is cut short, after {frames} of {self._stated_frames} frames: copy it again"
            )


class VideoWriter:
    """Writes an MP4 file whose size is that of the first frame."""

    def __init__(self, path: Path, fps: float) -> None:
        self._path, self._fps = path, fps
        self._writer = cv2.VideoWriter()
        self._frames = 0

    def write(self, frame: np.ndarray) -> None:
        if not self._writer.isOpened():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            size = frame.shape[1], frame.shape[0]
            if not self._writer.open(str(self._path), cv2.VideoWriter.fourcc(*"mp4v"), self._fps, size):
                raise EdgedetError(f"OpenCV cannot write {self._path.name}: pass --no-annotate")
        self._writer.write(frame)
        self._frames += 1

    def close(self) -> None:
        """OpenCV does not report failed writes, so the file is read back."""
        self._writer.release()
        if self._frames and cv2.VideoCapture(str(self._path)).get(cv2.CAP_PROP_FRAME_COUNT) < self._frames:
            raise OSError(errno.EIO, "the video could not be written whole", self._path.name)
