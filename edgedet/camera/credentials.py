"""Takes secrets from the environment, and puts them into URLs."""

import os
import re
from urllib.parse import quote, unquote

from edgedet.core.errors import EdgedetError
from edgedet.core.redaction import secrets_in

VARIABLE = re.compile(r"\$\{(\w+)\}")
_LOGIN = re.compile(r"(\w+://)(.*)@", re.DOTALL)  # to the last @, since people paste passwords as they are


def expand(text: str, unset: str | None = None) -> str:
    """Replace each `${NAME}` with that environment variable, which is percent-encoded inside a URL's login.

    One that is not set is an error, unless `unset` is given to stand for it.
    """

    def replacement(variable: re.Match[str]) -> str:
        name = variable[1]
        value = os.environ.get(name, unset)
        if value is None:
            raise EdgedetError(f"the environment variable {name} is not set: set it, or remove {variable[0]}")
        follows_scheme = re.search(r"://[^/@\s]*$", text[: variable.start()])
        precedes_at_sign = re.match(r"[^/\s]*@", text[variable.end() :])
        return quote(value, safe="") if follows_scheme and precedes_at_sign else value

    return VARIABLE.sub(replacement, text)


def secrets_of(source: str) -> list[str]:
    """What must not be shown of a source as its user wrote it, including what its variables bring."""
    return secrets_in(VARIABLE.sub(lambda variable: os.environ.get(variable[1], ""), source))


def encode_login(url: str) -> str:
    """Percent-encode a URL's user and password. Otherwise a parser takes part of `p#ss` for the host, and prints it."""
    found = _LOGIN.match(url)
    if not found:
        return url
    scheme, login = found.groups()
    if re.match(r"[^:/?]*(:\d+)?[/?]", login) or re.search(r"@[^@]*/", login):
        raise EdgedetError(
            "a URL has an @ after a / or ?, so its login is ambiguous: write @ as %40 in the path, "
            "and / as %2F and ? as %3F in the password"
        )
    encoded = ":".join(quote(unquote(part), safe="") for part in login.split(":", 1))
    return f"{scheme}{encoded}@{url[found.end() :]}"
