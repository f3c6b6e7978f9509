"""`edgedet watch`."""

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgedet.camera.watcher import Watcher


def watch(bundle: Path, sources: Sequence[str], config: Path | None, settings: dict[str, Any]) -> dict[str, Any]:
    """Watch until the files end, or until SIGTERM or Ctrl-C. Either way, the outputs are flushed and closed."""
    with Watcher(bundle, sources, config, **settings) as watcher:
        before = {n: signal.signal(n, lambda *_: watcher.stop()) for n in (signal.SIGTERM, signal.SIGINT)}
        try:
            return watcher.run()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
