"""Finds starting weights: a path, a URL, a hub name or a well-known file's name."""

import logging
import re
import shutil
import urllib.request
import zipfile
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from edgedet.core.errors import EdgedetError, first_line, parameter
from edgedet.core.files import cache_folder, fingerprint, is_file, sha256, staged
from edgedet.core.redaction import is_url
from edgedet.models.checkpoint import read_tensors
from edgedet.models.weights.darknet import header_bytes, is_darknet_name

logger = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"hf:([\w.-]+/[\w.-]+)")
_YOLOV5 = "https://github.com/ultralytics/yolov5/releases/download/v6.1"
_ULTRALYTICS = "https://github.com/ultralytics/assets/releases/download"
_PJREDDIE = "https://data.pjreddie.com/files"
_DARKNET = "https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v3_optimal"


class Known(NamedTuple):
    source: str
    sha256: str | None = None


KNOWN = {
    "yolov5n.pt": Known(f"{_YOLOV5}/yolov5n.pt", "4f180cf23ba0717ada0badd6c685026d73d48f184d00fc159c2641284b2ac0a3"),
    "yolov5s.pt": Known(f"{_YOLOV5}/yolov5s.pt"),
    "yolov5m.pt": Known(f"{_YOLOV5}/yolov5m.pt"),
    **{f"yolov8{scale}.pt": Known(f"{_ULTRALYTICS}/v8.3.0/yolov8{scale}.pt") for scale in "nsmlx"},
    **{f"yolo11{scale}.pt": Known(f"{_ULTRALYTICS}/v8.3.0/yolo11{scale}.pt") for scale in "nsmlx"},
    **{f"yolo26{scale}.pt": Known(f"{_ULTRALYTICS}/v8.4.0/yolo26{scale}.pt") for scale in "nsmlx"},
    "yolov3.weights": Known(f"{_PJREDDIE}/yolov3.weights"),
    "yolov3-spp.weights": Known(f"{_PJREDDIE}/yolov3-spp.weights"),
    "darknet53.conv.74": Known(f"{_PJREDDIE}/darknet53.conv.74"),
    "yolov4.weights": Known(f"{_DARKNET}/yolov4.weights"),
    "yolov4.conv.137": Known(f"{_DARKNET}/yolov4.conv.137"),
    "resnet50": Known("hf:timm/resnet50.a1_in1k"),
    "resnet18": Known("hf:timm/resnet18.a1_in1k"),
    "vgg16": Known("hf:timm/vgg16.tv_in1k"),
}


def locate_weights(name: str) -> Path:
    """The local file for `name`, downloaded once if need be. A URL may end in `#sha256=…` to pin its content."""
    if not is_url(name) and is_file(Path(name)):
        return Path(name)
    source, checksum = KNOWN.get(name, Known(name))
    if hub := _HUB_NAME.fullmatch(source):
        return _checked(_from_hub(hub[1]), checksum, name)
    if urlsplit(source).scheme not in ("http", "https"):
        raise EdgedetError(f"weights {name} do not exist: {_way_out()}")
    url, _, pinned = source.partition("#sha256=")
    return _download(url, pinned.lower() or checksum)


def _from_hub(repository: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    logger.info(f"Downloading {repository}")
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's
        raise EdgedetError(f"cannot download {repository} ({first_line(error)}): {_way_out()}") from None


def _download(url: str, checksum: str | None) -> Path:
    name = Path(urlsplit(url).path).name or "weights"
    path = cache_folder("weights") / fingerprint(url, checksum)[:16] / name
    if path.is_file() and _is_sound(path):
        return path
    path.unlink(missing_ok=True)
    shown = f"{name} from {urlsplit(url).hostname}"  # the rest of a URL may hold a token
    logger.info(f"Downloading {shown}")
    try:
        with staged(path) as partial, urllib.request.urlopen(url, timeout=30) as response:
            with partial.open("wb") as file:
                shutil.copyfileobj(response, file)
            if response.length:
                raise ConnectionError("the download was cut short")
            _checked(partial, checksum, shown)
            if not _is_sound(partial):
                content_type = response.headers.get_content_type()
                raise ConnectionError(f"the server sent {content_type} that is no .pt, .safetensors or Darknet file")
    except (OSError, HTTPException) as error:
        raise EdgedetError(f"cannot download {shown} ({first_line(error)}): {_way_out()}") from None
    return path


def _is_sound(path: Path) -> bool:
    """Whether a file is of the format that its name says. Servers answer with a web page when a file has moved."""
    try:
        if is_darknet_name(path.name):
            header_bytes(path)
        elif path.suffix.lower() == ".safetensors":
            read_tensors(path)
        else:
            with zipfile.ZipFile(path) as archive:  # as a .pt file is
                return archive.testzip() is None
    except (EdgedetError, zipfile.BadZipFile):
        return False
    return True


def _way_out() -> str:
    return f"pass a local file with {parameter('weights')}, or train from scratch with {parameter('weights', 'none')}"


def _checked(path: Path, checksum: str | None, name: str) -> Path:
    if checksum and sha256(path) != checksum:
        raise EdgedetError(f"{name} does not have the expected SHA-256, {checksum[:12]}…: {_way_out()}")
    return path
