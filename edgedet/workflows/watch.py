"""`edgedet watch`."""

import ctypes
import platform
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgedet.camera.watcher import Watcher

_M_ARENA_MAX = -8


def watch(bundle: Path, sources: Sequence[str], config: Path | None, settings: dict[str, Any]) -> dict[str, Any]:
    """Watch until the files end, or until SIGTERM or Ctrl-C. Either way, the outputs are flushed and closed."""
    if platform.libc_ver()[0] == "glibc":  # or each thread's heap keeps the most frames that it ever held
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    with Watcher(bundle, sources, config, **settings) as watcher:
        before = {n: signal.signal(n, lambda *_: watcher.stop()) for n in (signal.SIGTERM, signal.SIGINT)}
        try:
            return watcher.run()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
