"""Geometry on (N, 4) box arrays. `xyxy` is two corners, `xywh` a corner and a size, `cxcywh` a centre and a size."""

import numpy as np


def sizes(xyxy: np.ndarray) -> np.ndarray:
    return xyxy[:, 2:] - xyxy[:, :2]


def areas(xyxy: np.ndarray) -> np.ndarray:
    return sizes(xyxy).prod(axis=1)


def xyxy_to_xywh(xyxy: np.ndarray) -> np.ndarray:
    xywh = xyxy.copy()
    xywh[:, 2:] -= xyxy[:, :2]
    return xywh


def xyxy_to_cxcywh(xyxy: np.ndarray) -> np.ndarray:
    return np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, sizes(xyxy)])


def xywh_to_xyxy(xywh: np.ndarray) -> np.ndarray:
    xyxy = xywh.copy()
    xyxy[:, 2:] += xywh[:, :2]
    return xyxy


def cxcywh_to_xyxy(cxcywh: np.ndarray) -> np.ndarray:
    centre, half = cxcywh[:, :2], cxcywh[:, 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=1)


def clip(xyxy: np.ndarray, width: float, height: float) -> np.ndarray:
    return np.minimum(np.maximum(xyxy, 0), np.array([width, height, width, height], xyxy.dtype))


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The (N, M) areas shared by each pair of xyxy boxes."""
    width = np.minimum(first[:, 2:3], second[:, 2]) - np.maximum(first[:, 0:1], second[:, 0])
    height = np.minimum(first[:, 3:4], second[:, 3]) - np.maximum(first[:, 1:2], second[:, 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The (N, M) intersection over union of each pair of xyxy boxes."""
    shared = intersections(first, second)
    return shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-9)
