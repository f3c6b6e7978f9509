"""Keeps passwords and tokens out of messages and files.

Of a URL that a user gave, only the scheme, host and port are safe to show: webhooks and some cameras carry their token
in the path or the query.
"""

import re
from collections.abc import Iterable
from urllib.parse import unquote

HIDDEN = "***"

# `Path` folds a URL's two slashes into one. The login runs to the last @, since people paste passwords unencoded.
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+]+:/+)(?:(?P<login>.*)@)?(?P<host>[^/?#\s]*)(?P<rest>\S*)", re.IGNORECASE | re.DOTALL
)
_LOGIN = re.compile(r"(\w{2,}:/+[^/:\s]*:)\S+@")
_BARE_LOGIN = re.compile(r"[^\s:/@]+:(?!/)(\S+)@")
_SECRET_NAME = r"(?:pass(?:wd|word|phrase)?|pwd?|token|key|secret|auth|sig(?:nature)?)"
_ASSIGNMENT = re.compile(rf"""{_SECRET_NAME}\s*=\s*("[^"]*"|'[^']*'|[^\s&;]+)""", re.IGNORECASE)
_QUERY_ASSIGNMENT = re.compile(rf"""([?&;][\w-]*{_SECRET_NAME}=)[^\s&;'"]+""", re.IGNORECASE)
_TOKEN = re.compile(r"[\w-]{8,}")  # shorter parts of a path are words such as "live" and "hooks"
# One step of a path such as /Streaming/Channels/101 or /h264Preview_01_main: up to three words or short numbers.
_WORD = r"(?:h26[45])?(?:[A-Za-z][a-z]{0,11})?\d{0,4}"
_PLAIN_PATH_STEP = re.compile(rf"{_WORD}(?:[_.-]{_WORD}){{0,2}}")


def is_url(text: str) -> bool:
    """Whether `text` starts like `rtsp://…`, even after `Path` has folded its slashes."""
    return _URL.match(text) is not None


def is_plain_path(path: str) -> bool:
    """Whether a camera's path is only words and short numbers, and so is safe to show in its name."""
    return all(_PLAIN_PATH_STEP.fullmatch(step) for step in path.split("/"))


def secrets_in(text: str, shows_plain_path: bool = False) -> list[str]:
    """What may be secret in one thing that a user gave, such as an argument, a URL or a GStreamer pipeline.

    That is a URL's password, path and query, and any value named like a password, each encoded and not.
    """
    secrets = [value.strip("\"'") for value in _ASSIGNMENT.findall(text)]
    secrets += _BARE_LOGIN.findall(text)
    for url in _URL.finditer(text):
        user, colon, password = (url["login"] or "").partition(":")
        secrets.append(password if colon else user)  # a login with no colon is a token
        _, _, port = url["host"].rpartition("]")[2].partition(":")
        if not port.isdigit():  # a login that lacks its @
            secrets.append(port)
        path_and_query = url["rest"].lstrip("/")
        path, _, query = path_and_query.partition("?")
        hidden = query if shows_plain_path and is_plain_path(path) else path_and_query
        secrets += [hidden, *_TOKEN.findall(hidden)]
    return [form for secret in secrets for form in dict.fromkeys((secret, unquote(secret))) if form]


def redact(message: str, secrets: Iterable[str] = ()) -> str:
    """Hide these secrets, and the password of any URL in `message`."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        # A short secret such as "1" would otherwise be cut out of every word and number that holds it.
        pattern = re.escape(secret) if len(secret) >= 6 else rf"(?<![\w.]){re.escape(secret)}(?!\w|\.\d)"
        message = re.sub(pattern, HIDDEN, message)
    message = _LOGIN.sub(rf"\1{HIDDEN}@", message)
    return _QUERY_ASSIGNMENT.sub(rf"\1{HIDDEN}", message)
