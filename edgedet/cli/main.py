"""The `edgedet` command: its table of subcommands, and its exit statuses."""

import io
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr
from typing import Annotated, Any, TextIO, cast

import typer

from edgedet import __version__
from edgedet.cli import bench, export, inspect, run, train
from edgedet.core.errors import BudgetMissedError, EdgedetError, parameters_as_flags
from edgedet.core.logging import log_to_stderr
from edgedet.core.redaction import redact, secrets_in
from edgedet.workflows.shared.arguments import explained_errors

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
data = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Look at a dataset.")
data.command("check")(inspect.check_data)
command: Callable[..., None]
for command in (train.demo, train.build, train.train, train.ablate, train.prune):
    app.command()(command)
for command in (export.calibrate, export.export):
    app.command()(command)
app.command("eval")(run.evaluate)
for command in (run.predict, run.watch, run.engine, bench.bench, bench.report, run.profile):
    app.command()(command)
for command in (inspect.recipes, inspect.devices, inspect.doctor):
    app.command()(command)
app.add_typer(data, name="data")


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Train, compress and run object detectors on edge devices.

    Start with `export` if you have a trained model, with `build` if you have labelled images, or with `demo`.
    """


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 when a budget was missed, and 2 on bad input or usage."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that partial writes are removed
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # the locale's encoding may lack a class's or a file's letters
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")
    arguments = sys.argv[1:] if arguments is None else arguments
    command = arguments[0] if arguments else ""
    names_cameras = command == "watch"
    secrets = [secret for argument in arguments for secret in secrets_in(argument, shows_plain_path=names_cameras)]
    stderr = cast(TextIO, _RedactedStream(sys.stderr, secrets)) if secrets else sys.stderr
    with redirect_stderr(stderr), log_to_stderr(), parameters_as_flags():
        try:
            with explained_errors(command):
                app(arguments, prog_name="edgedet")
        except EdgedetError as error:
            print("error:", *redact(str(error)).splitlines(), file=sys.stderr)
            sys.exit(1 if isinstance(error, BudgetMissedError) else 2)
        except Exception:
            if not secrets:
                raise
            traceback.print_exc()  # Python itself would print it after the redaction has ended
            sys.exit(1)


class _RedactedStream:
    """A text stream without the secrets of the command line, which the parser's own errors would repeat."""

    def __init__(self, stream: TextIO, secrets: list[str]) -> None:
        self._stream = stream
        self._secrets = secrets

    def write(self, text: str) -> int:
        return self._stream.write(redact(text, self._secrets))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
