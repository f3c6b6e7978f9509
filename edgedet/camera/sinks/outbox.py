"""A bounded queue of messages that outlives the process."""

import os
import threading
from collections import OrderedDict
from contextlib import suppress
from itertools import count
from pathlib import Path

from edgedet.camera.sinks.disk import clear_partial
from edgedet.core.files import staged


class Outbox:
    """One file for each message, so that delivered ones can be removed even from a full disk."""

    def __init__(self, folder: Path, most: int) -> None:
        clear_partial(folder)
        self._folder, self._most = folder, most
        self._lock = threading.Lock()
        self._messages = OrderedDict(
            (int(file.stem), file.read_bytes()) for file in sorted(folder.glob("[0-9]" * 12 + ".json"))
        )
        self._numbers = count(max(self._messages, default=0) + 1)

    def __len__(self) -> int:
        return len(self._messages)

    def put(self, message: bytes) -> int:
        """Gives the number of oldest messages that were dropped for it. With no room on disk, it waits in memory."""
        number = next(self._numbers)
        with suppress(OSError), staged(self._file(number)) as temporary, temporary.open("wb") as file:
            file.write(message)
            file.flush()
            os.fsync(file.fileno())
        with self._lock:
            self._messages[number] = message
            dropped = [self._messages.popitem(last=False)[0] for _ in range(len(self._messages) - self._most)]
        for oldest in dropped:
            self.remove(oldest)
        return len(dropped)

    def oldest(self) -> tuple[int, bytes] | None:
        with self._lock:
            return next(iter(self._messages.items()), None)

    def remove(self, number: int) -> None:
        with suppress(OSError):
            self._file(number).unlink()
        with self._lock:
            self._messages.pop(number, None)

    def _file(self, number: int) -> Path:
        return self._folder / f"{number:012}.json"
