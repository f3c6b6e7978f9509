"""Tells what kind of source a text names, and how it is opened on this machine."""

import re
import shutil
import subprocess
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import cv2

from edgedet.camera.config import Camera
from edgedet.camera.credentials import encode_login, expand, secrets_of
from edgedet.core import host
from edgedet.core.errors import EdgedetError, parameter, unknown_name
from edgedet.core.media.video import VIDEO_SUFFIXES
from edgedet.core.redaction import is_plain_path, secrets_in

SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "srt", "udp", "tcp")
_CSI_SIZE = (1280, 720)
_FROM_JETSON_MEMORY = " ! nvvidconv ! video/x-raw,format=BGRx"
_TO_APPSINK = " ! videoconvert ! video/x-raw,format=BGR ! appsink drop=true max-buffers=1 sync=false"


@dataclass(frozen=True)
class Address:
    """`target` is a file's or a device's path, a URL, a GStreamer pipeline, or a Raspberry Pi camera's number."""

    kind: Literal["file", "stream", "device", "gstreamer", "rpicam"]
    name: str  # safe to show
    target: str = field(repr=False)
    secrets: list[str] = field(default_factory=list, repr=False)


def parse_source(camera: Camera) -> Address:
    text = expand(camera.source).strip()
    secrets = secrets_of(camera.source)
    if sensor := re.fullmatch(r"csi:/*(\d+)", text):
        return _csi_camera(text, sensor[1], csi_size(camera))
    if re.match(r"\w+://", text):
        return _stream(encode_login(text), written=camera.source, secrets=secrets)
    if re.search(r"\s!\s", text) and not text.lower().endswith(tuple(VIDEO_SUFFIXES)):
        first_element = re.split(r"[^\w-]", text)[0]
        pipeline = text if "appsink" in text else text + _TO_APPSINK
        return Address("gstreamer", name=first_element, target=pipeline, secrets=secrets)
    if text.isdecimal() or re.match(r"/dev/(video\d|v4l/)", text) or Path(text).is_char_device():
        path = f"/dev/video{text}" if text.isdecimal() else text
        return Address("device", name=path, target=path)
    if text.lower().endswith((".yaml", ".yml")):
        raise EdgedetError(f"a YAML file is no camera or video: give it as {parameter('config')}")
    return Address("file", name=text, target=text)


def csi_size(camera: Camera) -> tuple[int, int]:
    return camera.size or _CSI_SIZE


def check_support(address: Address) -> None:
    if address.kind == "gstreamer" and not _has_gstreamer():
        raise EdgedetError(
            f"{address.name} needs GStreamer, which this OpenCV lacks: use JetPack's or your distribution's OpenCV"
        )
    if address.kind == "rpicam" and not shutil.which("rpicam-vid"):
        raise EdgedetError(f"{address.name} needs rpicam-vid: run `sudo apt install rpicam-apps`")


def jetson_pipeline(url: str) -> str:
    """Reads an RTSP camera with a Jetson's hardware decoder. `parsebin` finds whether it sends H.264 or H.265."""
    location = re.sub(r'["\\\s]', lambda letter: f"%{ord(letter[0]):02X}", url)
    source = f'rtspsrc location="{location}" protocols=tcp latency=0 tls-validation-flags=0'
    return f"{source} ! application/x-rtp,media=video ! parsebin ! nvv4l2decoder{_FROM_JETSON_MEMORY}{_TO_APPSINK}"


@cache
def jetson_decoder_obstacle() -> str | None:
    """Why this Jetson's hardware decoder cannot be used, if it cannot."""
    if not _has_gstreamer():
        return "this OpenCV lacks GStreamer"
    try:
        subprocess.run(["gst-inspect-1.0", "--exists", "nvv4l2decoder"], check=True, capture_output=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return "GStreamer has no nvv4l2decoder"
    return None


def _has_gstreamer() -> bool:
    return cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER)


def _csi_camera(name: str, sensor: str, size: tuple[int, int]) -> Address:
    """A Raspberry Pi's camera gives V4L2 only raw sensor data, so it is read through the Pi's own program."""
    if any(trait.startswith("board:raspberrypi,") for trait in host.traits()):
        return Address("rpicam", name=name, target=sensor)
    width, height = size
    source = f"nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM),width={width},height={height}"
    return Address("gstreamer", name=name, target=source + _FROM_JETSON_MEMORY + _TO_APPSINK)


def _stream(url: str, written: str, secrets: list[str]) -> Address:
    scheme, _, rest = url.partition("://")
    if scheme.lower() not in SCHEMES:
        raise unknown_name("kind of URL", scheme, SCHEMES)
    try:
        parts = urlsplit(url)
        name = f"{parts.hostname}:{parts.port}" if parts.port else parts.hostname
    except ValueError:
        name = None
    if not name or not parts.hostname:
        raise EdgedetError(f"a {scheme} URL has no valid host and port: write {scheme}://USER:PASSWORD@HOST:PORT/PATH")
    # Some cameras take a token or the password in the path, so only plain words that were written out are shown.
    holds_password = parts.password and parts.password in parts.path
    if is_plain_path(parts.path) and parts.path in written and not holds_password:
        name += parts.path.rstrip("/")
    return Address("stream", name=name, target=f"{scheme.lower()}://{rest}", secrets=secrets + secrets_in(url))
