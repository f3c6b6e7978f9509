"""Reading and writing video files."""

import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from edgedet.core.errors import EdgedetError

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".wmv"})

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

    def __iter__(self) -> Iterator[np.ndarray]:
        try:
            ok, frame = self._capture.retrieve()
            while ok:
                yield frame
                ok, frame = self._capture.read()
        finally:
            self._capture.release()


class VideoWriter:
    """Writes an MP4 file whose size is that of the first frame."""

    def __init__(self, path: Path, fps: float) -> None:
        self._path, self._fps = path, fps
        self._writer = cv2.VideoWriter()

    def write(self, frame: np.ndarray) -> None:
        if not self._writer.isOpened():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            size = frame.shape[1], frame.shape[0]
            if not self._writer.open(str(self._path), cv2.VideoWriter.fourcc(*"mp4v"), self._fps, size):
                raise EdgedetError(f"OpenCV cannot write {self._path.name}: pass --no-annotate")
        self._writer.write(frame)

    def close(self) -> None:
        self._writer.release()
