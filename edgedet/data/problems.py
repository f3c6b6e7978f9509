"""What is wrong with a dataset. Readers note each problem and read on, so that one run finds them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from edgedet.core.errors import EdgedetError
from edgedet.core.files import LineError


class Problem(NamedTuple):
    """An error stops every command that uses the dataset; a warning does not. `message` names the place too."""

    severity: Literal["error", "warning"]
    file: Path
    line: int | None
    message: str


class Problems(list[Problem]):
    def error(self, file: Path, line: int | None, text: str) -> None:
        self.append(Problem("error", file, line, str(LineError(file, line, text))))

    def warn(self, file: Path, line: int | None, text: str) -> None:
        self.append(Problem("warning", file, line, str(LineError(file, line, text))))

    @contextmanager
    def reading(self, file: Path) -> Iterator[None]:
        """Note whatever makes the file unreadable, and leave the block."""
        try:
            yield
        except EdgedetError as error:
            self.append(Problem("error", file, error.line if isinstance(error, LineError) else None, str(error)))
        except OSError as error:
            self.error(file, None, f"{error.strerror}: check its permissions")
