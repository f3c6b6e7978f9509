"""Takes secrets from the environment, and keeps them out of messages."""

import os
import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

from edgedet.core.errors import EdgedetError

VARIABLE = re.compile(r"\$\{(\w+)\}")
_LOGIN = re.compile(r"(\w+://)(.*)@", re.DOTALL)  # to the last @, since people paste passwords as they are
_NAMED = re.compile(r"""(?:pass\w*|pwd?|token|key|secret)\s*=\s*("[^"]*"|'[^']*'|[^\s&;]+)""", re.IGNORECASE)
_HIDDEN = "***"


def expand(text: str) -> str:
    """Replace each `${NAME}` with that environment variable, which is percent-encoded inside a URL's login."""

    def value(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise EdgedetError(f"the environment variable {found[1]} is not set: set it, or remove {found[0]}")
        in_login = re.search(r"://[^/@\s]*$", text[: found.start()]) and re.match(r"[^/\s]*@", text[found.end() :])
        return quote(os.environ[found[1]], safe="") if in_login else os.environ[found[1]]

    return VARIABLE.sub(value, text)


def encode_login(url: str) -> str:
    """Percent-encode a URL's user and password. Otherwise a parser takes part of `p#ss` for the host, and prints it."""
    found = _LOGIN.match(url)
    if not found:
        return url
    if re.match(r"[^:/?]*(:\d+)?[/?]", found[2]) or re.search(r"@[^@]*/", found[2]):
        raise EdgedetError(
            "a URL has an @ after a / or ?, so its login is ambiguous: write @ as %40 in the path, "
            "and / as %2F and ? as %3F in the password"
        )
    login = ":".join(quote(unquote(part), safe="") for part in found[2].split(":", 1))
    return f"{found[1]}{login}@{url[found.end() :]}"


def secrets_in(text: str) -> list[str]:
    """The passwords and tokens in a URL or a GStreamer pipeline, encoded and not."""
    found = re.findall(r"://[^:/]*:(\S+)@", text) + [value.strip("\"'") for value in _NAMED.findall(text)]
    return [form for secret in found for form in (secret, unquote(secret)) if form]


def redact(message: str, secrets: Iterable[str] = ()) -> str:
    """Hide these secrets, each of their words, and whatever else looks like a password."""
    forms = {form for secret in secrets for form in (secret, *re.findall(r"\w{4,}", secret))}
    for form in sorted(filter(None, forms), key=len, reverse=True):
        message = message.replace(form, _HIDDEN)
    message = re.sub(r":(?![/ ]).*@", f":{_HIDDEN}@", message)
    message = re.sub(r"(:/+[^/:\s]+:)(?!\d+\b|\*)\S+", rf"\1{_HIDDEN}", message)  # a login that lacks its @
    return _NAMED.sub(_HIDDEN, message)
