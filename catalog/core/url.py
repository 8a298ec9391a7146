"""A root's URL, which shows its credentials to the server and to nobody else."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

_URL = re.compile(
    r"""(?P<scheme>[a-z][a-z0-9+.-]+)://
    # A pasted secret may hold a slash, but "host:8000/a@b" and "[::1]/a@b" hold no secret.
    (?P<login>[^/?]*@ | [^/:?[]*:(?![0-9]+[/?])[^@]*@)?
    (?P<place>[^?]*)
    (?P<query>\?.*)?""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_NAMES_A_CONTAINER = ("abfs", "abfss")  # There, what precedes the "@" is no login.


@dataclass(frozen=True)
class Url:
    scheme: str
    place: str  #: Host or bucket, and folder.
    login: str = field(default="", repr=False)
    query: str = field(default="", repr=False)

    @classmethod
    def parse(cls, text: str) -> "Url | None":
        """None for a local path."""
        if not (match := _URL.fullmatch(text.strip())):
            return None
        scheme, login, place, query = match.groups("")
        if scheme in _NAMES_A_CONTAINER:
            login, place = "", login + place
        return cls(scheme.lower(), place.rstrip("/"), login, query)

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http", "https")

    def public(self, name: str = "") -> str:
        """The address of `name` for messages and cache keys."""
        return f"{self.scheme}://{self.place}/{name}".removesuffix("/")

    def private(self, name: str = "") -> str:
        """The address of `name` for requests."""
        login, place = self.login, self.place
        if self.is_http:  # As typed, a "/" in the login or a "#" would change what is asked for.
            login = login and f"{quote(os.fsencode(login[:-1]), safe=':%')}@"
            place, name = place.replace("#", "%23"), quote(os.fsencode(name))
        return f"{self.scheme}://{login}{place}/{name}".removesuffix("/") + self.query

    def redact(self, text: str) -> str:
        """A library's message without our secrets, or those of a URL that we were redirected to."""
        password = self.login.removesuffix("@").partition(":")[2]
        for secret in filter(None, (self.login, self.query, unquote(self.query))):
            text = text.replace(secret, "")
        text = re.sub(r"(://)(?:[^\s/]*@)?([^\s?'\"]*)(?:\?[^\s'\"]*)?", r"\1\2", text)
        return text.replace(password, "***") if password else text
