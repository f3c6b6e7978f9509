"""Reading, writing and checking still images.

Arrays are (height, width, 3) BGR, as OpenCV gives them. They are uint8, or uint16 for a 16-bit file: which of its
levels matter is for a model to say, so the pipeline scales them, and `pixel_range.to_8_bits` does for anything else.
"""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import cv2
import numpy as np

from edgedet.core.errors import EdgedetError
from edgedet.core.files import is_file, staged
from edgedet.core.parallel import mapped, usable_cores
from edgedet.core.redaction import is_url

if TYPE_CHECKING:
    from PIL.Image import Image

    from edgedet.core.media.image_headers import Header

MOST_PIXELS = 500_000_000
WRITABLE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"})
_READABLE_SUFFIXES = WRITABLE_SUFFIXES | {".jfif", ".jpe", ".mpo", ".gif", ".ppm", ".pgm", ".pnm", ".jp2"}
UNREADABLE_SUFFIXES = frozenset({".heic", ".heif", ".avif", ".jxl"})  # listed so that they are refused by name
IMAGE_SUFFIXES = _READABLE_SUFFIXES | UNREADABLE_SUFFIXES
_BITS_PER_SAMPLE, _SAMPLE_FORMAT, _SIGNED = 258, 339, 2  # TIFF's tags, and a value of the latter
_PNG_BIT_DEPTH = 24  # its place in the file
_JPEG_END = b"\xff\xd9"
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # by EXIF orientation; from 5 up, the image is transposed first


class SeveralPagesError(EdgedetError):
    """The file is a stack or an animation, which `read_pages` reads."""


def image_size(path: Path) -> tuple[int, int]:
    """The (width, height) that `read_image` would give, from the header alone."""
    with _open(path) as file:
        return _single_page_header(file, str(path)).size


def is_turned(path: Path) -> bool:
    """Whether the image's EXIF data swaps its width and height."""
    with _open(path) as file:
        return _checked_header(file, str(path)).orientation > 4


def may_have_16_bits(path: Path) -> bool:
    """False if the header alone shows that `read_image` gives uint8."""
    with _open(path) as file:
        stored = _checked_header(file, str(path)).stored
        if stored.format == "PNG":
            file.seek(_PNG_BIT_DEPTH)
            return file.read(1) == bytes([16])
    if stored.format == "TIFF":
        return (_tiff_tag(stored, _BITS_PER_SAMPLE) or 1) > 8
    return stored.format in ("PPM", "JPEG2000")


def count_pages(path: Path) -> int:
    """How many images `read_pages` gives."""
    with _open(path) as file:
        return len(_checked_header(file, str(path)).pages)


def read_image(path: Path) -> np.ndarray:
    """Decode an image file to BGR, turned upright as its EXIF data says. One with several pages is refused."""
    with _open(path) as file:
        return _first_page(file, _single_page_header(file, str(path)), str(path))


def read_pages(path: Path) -> Iterator[np.ndarray]:
    """Each page of a TIFF stack or frame of an animation, or else the one image, as `read_image` gives it."""
    from edgedet.core.media.image_headers import MALFORMED

    with _open(path) as file:
        header = _checked_header(file, str(path))
        if len(header.pages) == 1:
            yield _first_page(file, header, str(path))
            return
        for number in header.pages:
            try:
                header.stored.seek(number)
                page = _decode_with_pillow(header.stored, str(path))
            except MALFORMED:
                raise EdgedetError(f"{path} is damaged at page {number + 1}: copy it again") from None
            yield page


def decode_image(encoded: bytes, name: str = "the encoded image") -> np.ndarray:
    """Decode the content of an image file, just as `read_image` would. Errors call it `name`."""
    file = io.BytesIO(encoded)
    return _first_page(file, _single_page_header(file, name), name)


def _open(path: Path) -> BinaryIO:
    if is_file(path):
        return path.open("rb")
    if is_url(str(path)):  # its password must not be shown
        raise EdgedetError("an image cannot be a URL: download it, and give the file or its bytes")
    if path.is_dir():
        raise EdgedetError(f"{path} is a folder: give one image file")
    raise EdgedetError(f"image {path} does not exist: check the path")


def _first_page(file: BinaryIO, header: "Header", name: str) -> np.ndarray:
    image = _decode(file, header, name)
    if image is None:
        raise _unreadable(name)
    if image.dtype not in (np.uint8, np.uint16):
        raise _unknown_range(name, image.dtype)
    image = as_bgr(image)
    if header.stored.format == "TIFF":  # OpenCV turns these whatever it is told
        return image
    if header.orientation > 4:
        image = cv2.transpose(image)
    return cv2.flip(image, _FLIPS[header.orientation]) if header.orientation in _FLIPS else image


def _checked_header(file: BinaryIO, name: str) -> "Header":
    from edgedet.core.media.image_headers import read_header

    header = read_header(file)
    if header is None:
        raise _unreadable(name)
    _check_size(*header.size, name)
    return header


def _single_page_header(file: BinaryIO, name: str) -> "Header":
    header = _checked_header(file, name)
    if len(header.pages) > 1:
        raise SeveralPagesError(
            f"{name} holds {len(header.pages)} pages or frames, where one image is needed: save each as its own file"
        )
    return header


def _check_size(width: int, height: int, name: str) -> None:
    if width * height > MOST_PIXELS:
        raise EdgedetError(
            f"{name} is {width}×{height}, past the limit of {MOST_PIXELS // 10**6} megapixels: cut it into parts"
        )


def _decode(file: BinaryIO, header: "Header", name: str) -> np.ndarray | None:
    from edgedet.core.media.image_headers import MALFORMED

    file.seek(0)
    encoded, kind = file.read(), header.stored.format
    try:
        # JetPack's OpenCV 4.8 has no GIF, and makes up the rest of a JPEG that is cut short.
        if kind == "GIF" or (kind == "JPEG" and encoded.rfind(_JPEG_END) < header.pixels_start):
            return _decode_with_pillow(header.stored, name)
        flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        return cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)
    except (cv2.error, *MALFORMED):
        return None


def _decode_with_pillow(page: "Image", name: str) -> np.ndarray:
    """For what OpenCV cannot do. It would, for one, decode all pages of a stack at once."""
    _check_size(*page.size, name)
    if page.mode.startswith("I;16") and _tiff_tag(page, _SAMPLE_FORMAT) != _SIGNED:
        return as_bgr(np.asarray(page).astype(np.uint16))
    if page.mode.startswith(("I", "F")):
        raise _unknown_range(name, np.asarray(page).dtype)
    if _tiff_tag(page, _BITS_PER_SAMPLE) == 16:  # Pillow would drop each value's low byte
        raise EdgedetError(f"{name} is a stack of 16-bit colour pages: save each as its own file")
    return cv2.cvtColor(np.asarray(page.convert("RGB")), cv2.COLOR_RGB2BGR)


def _tiff_tag(page: "Image", tag: int) -> int | None:
    """The first channel's value."""
    return getattr(page, "tag_v2", {}).get(tag, (None,))[0]


def check_images(paths: Iterable[Path]) -> None:
    """Decode each file, to find a damaged one before a long job does."""
    for _ in mapped(lambda path: read_image(path).shape, paths, usable_cores()):
        pass


def encode_image(image: np.ndarray, suffix: str = ".jpg") -> bytes:
    succeeded, encoded = cv2.imencode(suffix, image)
    if not succeeded:
        height, width = image.shape[:2]
        raise EdgedetError(f"a {width}×{height} image cannot be saved as {suffix}: cut it into parts")
    return encoded.tobytes()


def write_image(path: Path, image: np.ndarray) -> None:
    with staged(path) as temporary:
        temporary.write_bytes(encode_image(image, path.suffix))


def as_bgr(image: np.ndarray) -> np.ndarray:
    """Check a caller's array, and convert grey or BGRA to BGR."""
    if not isinstance(image, np.ndarray):
        raise EdgedetError(f"expected an image path or a NumPy array, got {type(image).__name__}")
    if image.dtype not in (np.uint8, np.uint16):
        raise EdgedetError(
            f"expected uint8 pixels from 0 to 255, or a 16-bit sensor's uint16, got {image.dtype}: "
            "convert the array first"
        )
    channels = image.shape[2] if image.ndim == 3 else 1
    if image.ndim not in (2, 3) or channels not in (1, 3, 4) or not image.size:
        raise EdgedetError(f"expected an image of shape (height, width, 3), got {image.shape}")
    if channels == 3:
        return image
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR if channels == 1 else cv2.COLOR_BGRA2BGR)


def _unknown_range(name: str, dtype: np.dtype) -> EdgedetError:
    return EdgedetError(f"{name} holds {dtype} pixels, whose range is unknown: save it with 8 or 16 bits, unsigned")


def _unreadable(name: str) -> EdgedetError:
    """Only a file that is named as a readable image is called damaged."""
    suffix = Path(name).suffix.lower()
    if suffix in UNREADABLE_SUFFIXES:
        return EdgedetError(f"{name} is {suffix[1:].upper()}, which edgedet cannot read: convert it to JPEG")
    if suffix and suffix not in IMAGE_SUFFIXES:
        return EdgedetError(f"{name} is not a kind of image or video that edgedet reads: convert it to JPEG or MP4")
    return EdgedetError(f"{name} is damaged or not an image: replace or remove it")
