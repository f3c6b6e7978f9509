"""Renders results as one self-contained HTML page."""

import base64
from collections.abc import Sequence

import jinja2
import numpy as np

from edgedet.bench.result import BenchResult
from edgedet.core.images import encode_image


def render_report(results: Sequence[BenchResult], picture: np.ndarray | None = None) -> str:
    """`picture` shows sample detections of the first result's bundle."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edgedet.bench"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = figure
    return environment.get_template("report.html").render(
        results=results,
        comparable=len({result.dataset.digest for result in results if result.dataset}) <= 1,
        picture=None if picture is None else base64.b64encode(encode_image(picture)).decode(),
    )


def figure(value: float | None, digits: int = 1) -> str:
    """A number for a table, or a dash where there is none."""
    return "–" if value is None else f"{value:.{digits}f}"
