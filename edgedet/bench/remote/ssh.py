"""Reaches a device with the system's ssh and rsync, so the user's ssh configuration and known hosts apply."""

import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edgedet.core.errors import EdgedetError, parameter
from edgedet.core.files import is_file

_ADDRESS = re.compile(r"(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<name>\w[\w.-]*)|\[(?P<ip>[\w:.%]+)\])(?::(?P<port>\d{1,5}))?")
# Hosts work at once, so none may prompt; and one that dies must not hang the rest.
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=15", "RequestTTY=no")
_SSH_FAILED = 255
_NOT_FOUND = 127
_REMEDIES = {
    "Host key verification failed": "connect once with ssh, and check the host's key",
    "Permission denied": "set up login by key, with ssh-copy-id",
}


class MissingProgramError(EdgedetError):
    """The device's shell does not find a command."""


@dataclass(frozen=True)
class Host:
    address: str  # as the user gave it
    name: str
    ssh: tuple[str, ...]  # the command up to the host's name

    @classmethod
    def parse(cls, address: str, config: Path | None = None) -> "Host":
        parts = _ADDRESS.fullmatch(address)
        if not parts:
            raise EdgedetError(
                f"{parameter('on')} {address!r} is not a host: "
                "give USER@HOST, USER@HOST:PORT or a name from ssh's config"
            )
        if config and not is_file(config):
            raise EdgedetError(f"ssh configuration {config} does not exist: check the path")
        for program in ("ssh", "rsync"):
            if not shutil.which(program):
                raise EdgedetError(f"{parameter('on')} needs {program} on this machine: install it")
        ssh = ["ssh", *(f"-o{option}" for option in _OPTIONS)]
        for flag, value in (("-F", config), ("-l", parts["user"]), ("-p", parts["port"])):
            ssh += [flag, str(value)] if value else []
        return cls(address, parts["name"] or parts["ip"], tuple(ssh))

    def run(self, command: Sequence[str], line: str = "") -> str:
        """A command's last line of output, as a login script may print before it.

        It can read `line`. Its input then stays open, so it can tell when the connection ends.
        """
        with tempfile.TemporaryFile() as errors:
            arguments = [*self.ssh, "--", self.name, shlex.join(command)]
            with subprocess.Popen(
                arguments, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
            ) as ssh:
                assert ssh.stdin and ssh.stdout
                with suppress(BrokenPipeError):  # its status tells why
                    ssh.stdin.write(f"{line}\n".encode())
                output = ssh.stdout.read()
            errors.seek(0)
            self._check(command[0], ssh.returncode, errors.read())
        return _last_line(output)

    def mirror(self, folder: Path, destination: str) -> int:
        """Copy those of a folder's files, or of its links' targets, that the device lacks. Returns their number."""
        # rsync splits this command itself, and within quotes reads a doubled quote as one.
        shell = " ".join("'" + word.replace("'", "''") + "'" for word in self.ssh)
        name = f"[{self.name}]" if ":" in self.name else self.name
        arguments = ["rsync", "-rL", "--checksum", "--out-format=sent %n", "-e", shell, "--"]
        done = subprocess.run(
            [*arguments, f"{folder}/", f"{name}:{destination}/"], stdin=subprocess.DEVNULL, capture_output=True
        )
        if done.returncode:
            raise EdgedetError(f"the copy failed: {' '.join(done.stderr.decode(errors='replace').splitlines()[:2])}")
        return sum(not line.endswith(b"/") for line in done.stdout.splitlines())

    def _check(self, program: str, status: int, errors: bytes) -> None:
        said = _last_line(errors)
        if status == _SSH_FAILED:
            remedy = next((fix for sign, fix in _REMEDIES.items() if sign in said), "check that ssh reaches it")
            raise EdgedetError(f"{said.removesuffix('.') or 'the connection was lost'}: {remedy}")
        if status == _NOT_FOUND:
            raise MissingProgramError(f"it has no {program}: install it there")
        if status:
            raise EdgedetError(said.removeprefix("error: ") or f"{program} stopped with status {status}")


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2].strip()
