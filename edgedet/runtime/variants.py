"""Opens a bundle's variants, and chooses the fastest that this machine can run."""

import platform
import time
from contextlib import suppress

import numpy as np

from edgedet.core.bundle import Bundle, Variant
from edgedet.core.errors import EdgedetError, abridged
from edgedet.core.files import cache_folder, fingerprint, write_text
from edgedet.runtime.backends import LoadOptions, is_available, load_backend, require_backend
from edgedet.runtime.pipeline import Pipeline


def open_variant(bundle: Bundle, variant: Variant, threads: int | None = None) -> Pipeline:
    graph = bundle.file(variant.graph)
    options = LoadOptions(threads or variant.threads, bundle.manifest.files[variant.graph])
    return Pipeline(load_backend(variant.backend, graph, options), bundle.manifest.contract)


def usable_variants(bundle: Bundle, backend: str | None = None, precision: str | None = None) -> list[Variant]:
    """The variants that can run here. A requested back end or precision is never replaced by another."""
    if backend:
        require_backend(backend)
    stored = bundle.manifest.variants
    wanted = [v for v in stored if backend in (None, v.backend) and precision in (None, v.precision)]
    if not wanted:
        raise EdgedetError(
            f"{bundle.folder} has no {' '.join(filter(None, (backend, precision)))} variant, only "
            f"{abridged(variant.name for variant in stored)}: choose one of those, or export again"
        )
    usable = [variant for variant in wanted if is_available(variant.backend)]
    if not usable:
        require_backend(wanted[0].backend)
    return usable


def fastest_variant(bundle: Bundle, backend: str | None = None, precision: str | None = None) -> Variant:
    """Follow the export's ranking where there is one. Otherwise measure once, and remember the winner."""
    usable = usable_variants(bundle, backend, precision)
    ranked = sorted((v for v in usable if v.rank is not None), key=lambda variant: variant.rank or 0)
    contenders = {variant.name: variant for variant in (*ranked[:1], *(v for v in usable if v.rank is None))}
    if len(contenders) == 1:
        return next(iter(contenders.values()))
    record = cache_folder("choices") / fingerprint(bundle.digest, list(contenders), platform.uname())
    with suppress(OSError, KeyError, UnicodeDecodeError):
        return contenders[record.read_text()]
    winner = min(contenders.values(), key=lambda variant: _best_seconds(open_variant(bundle, variant)))
    with suppress(OSError):
        write_text(record, winner.name)
    return winner


def _best_seconds(pipeline: Pipeline) -> float:
    pipeline.backend.input[:] = np.random.default_rng(0).integers(0, 256, pipeline.backend.input.shape)
    times = []
    for _ in range(8):
        start = time.perf_counter()
        pipeline.backend.run()
        times.append(time.perf_counter() - start)
    return min(times)
