"""Multi-scale Retinex with colour restoration (Jobson, Rahman and Woodell, 1997), for dim scenes."""

from functools import lru_cache

import cv2
import numpy as np

SIGMAS = (15.0, 80.0, 250.0)
COLOUR_ALPHA = 125.0
STRETCH_PERCENTILES = (1, 99)
_SHRINK = 4  # even the narrowest blur leaves no detail that a quarter-size map would lose
_LOG = np.log(np.arange(1, 257, dtype=np.float32))


def msrcr(image: np.ndarray) -> np.ndarray:
    """Enhance a uint8 (height, width, 3) image.

    Each channel is stretched between its 1st and 99th percentile, which cancels the paper's gains and
    offset. A flat channel is left as it is.
    """
    height, width = image.shape[:2]
    log_image = cv2.LUT(image, _LOG)
    pixels = image.astype(np.float32)
    retinex = log_image - cv2.resize(_mean_log_surround(pixels), (width, height))
    total = cv2.transform(pixels, np.array([[1, 1, 1, 3]], np.float32) / COLOUR_ALPHA)
    log_total = np.log(total)
    retinex *= log_image - cv2.merge([log_total] * 3)

    step = 3 if min(height, width) >= 192 else 1
    sample = np.sort(retinex[::step, ::step].reshape(-1, 3).T.copy())
    low, high = (sample[:, round(percent / 100 * (sample.shape[1] - 1))] for percent in STRETCH_PERCENTILES)
    flat = high - low < 1e-3
    gain = 255 / np.where(flat, 1, high - low)
    stretched = cv2.transform(retinex, np.column_stack([np.diag(gain), -low * gain]))
    result = cv2.convertScaleAbs(np.maximum(stretched, 0, out=stretched))
    result[..., flat] = image[..., flat]
    return result


def _mean_log_surround(pixels: np.ndarray) -> np.ndarray:
    """The mean over scales of log(blur(pixels + 1)), at reduced size."""
    height, width = pixels.shape[:2]
    rows, columns = -(-height // _SHRINK), -(-width // _SHRINK)
    small = cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_AREA)
    planes = np.ascontiguousarray(small.transpose(2, 0, 1)) + 1
    product = np.ones_like(planes)
    for sigma in SIGMAS:
        down, across = (
            _blur_matrix(rows, sigma * rows / height),
            _blur_matrix(columns, sigma * columns / width),
        )
        product *= down @ planes @ across.T
    return cv2.merge(list(np.log(product) / len(SIGMAS)))


@lru_cache(maxsize=256)
def _blur_matrix(length: int, sigma: float) -> np.ndarray:
    """A Gaussian blur with mirrored edges as a matrix, whose cost does not grow with σ."""
    reach = int(4 * sigma) + 1
    offsets = np.arange(-reach, reach + 1)
    period = np.bincount(offsets % (2 * length), np.exp(-0.5 * (offsets / sigma) ** 2), 2 * length)
    target, source = np.arange(length)[:, None], np.arange(length)
    matrix = period[(source - target) % (2 * length)] + period[(-1 - source - target) % (2 * length)]
    return (matrix / period.sum()).astype(np.float32)
