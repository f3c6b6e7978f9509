"""Reading, writing and checking still images. Arrays are uint8 BGR, as OpenCV gives them."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from edgedet.core.cores import usable_cores
from edgedet.core.errors import EdgedetError
from edgedet.core.files import WRITTEN, staged

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"})
_EXIF_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)
_WEBP_HAS_EXIF = 0x08


def list_files(folder: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[Path]:
    """The files at any depth below a folder, sorted. Hidden ones and edgedet's own output folders are skipped."""
    found = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.suffix.lower() in suffixes:
            found.append(path)
        elif path.is_dir() and not (path / WRITTEN).exists():
            found += list_files(path, suffixes)
    return found


def read_image(path: Path) -> np.ndarray:
    """Decode an image file, turned upright as its EXIF data says."""
    if not path.is_file():
        raise EdgedetError(f"image {path} does not exist: check the path")
    encoded = np.fromfile(path, np.uint8)
    image = cv2.imdecode(encoded, cv2.IMREAD_COLOR) if encoded.size else None
    if image is None:
        raise _unreadable(path)
    if encoded[8:16].tobytes() == b"WEBPVP8X" and encoded[20] & _WEBP_HAS_EXIF:  # JetPack's OpenCV 4.8 ignores it
        from PIL import Image, ImageOps

        with Image.open(path) as stored:
            return cv2.cvtColor(np.asarray(ImageOps.exif_transpose(stored).convert("RGB")), cv2.COLOR_RGB2BGR)
    return image


def check_images(paths: Iterable[Path]) -> None:
    """Decode each file, to find a damaged one before a long job does."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        for _ in pool.map(lambda path: read_image(path).shape, paths):
            pass


def image_size(path: Path) -> tuple[int, int]:
    """The (width, height) that `read_image` would give, from the header alone."""
    from PIL import Image

    try:
        with Image.open(path) as image:
            # The base class reads EXIF from the header; PNG's override decodes every pixel to look further.
            turned = Image.Image.getexif(image).get(_EXIF_ORIENTATION) in _QUARTER_TURNS
            return (image.height, image.width) if turned and image.format != "TIFF" else image.size
    except FileNotFoundError:
        raise EdgedetError(f"image {path} does not exist: restore it, or remove it from the dataset") from None
    except (OSError, Image.DecompressionBombError):
        raise _unreadable(path) from None


def encode_image(image: np.ndarray, suffix: str = ".jpg") -> bytes:
    return cv2.imencode(suffix, image)[1].tobytes()


def write_image(path: Path, image: np.ndarray) -> None:
    with staged(path) as temporary:
        temporary.write_bytes(encode_image(image, path.suffix))


def as_bgr(image: np.ndarray) -> np.ndarray:
    """Check a caller's array, and convert grey or BGRA to BGR."""
    if not isinstance(image, np.ndarray):
        raise EdgedetError(f"expected an image path or a NumPy array, got {type(image).__name__}")
    if image.dtype != np.uint8:
        raise EdgedetError(f"expected uint8 pixels from 0 to 255, got {image.dtype}: convert the array first")
    channels = image.shape[2] if image.ndim == 3 else 1
    if image.ndim not in (2, 3) or channels not in (1, 3, 4) or not image.size:
        raise EdgedetError(f"expected an image of shape (height, width, 3), got {image.shape}")
    if channels == 3:
        return image
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR if channels == 1 else cv2.COLOR_BGRA2BGR)


def _unreadable(path: Path) -> EdgedetError:
    return EdgedetError(f"{path} is damaged or not an image: replace or remove it")
