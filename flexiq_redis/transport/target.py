"""Where Redis is and how to log in, read from a URL.

A mistyped URL can put its password anywhere, so no error here quotes the URL.
"""

import os
import re
from dataclasses import dataclass, field
from typing import Literal, Self
from urllib.parse import quote, unquote

from flexiq_redis.model.errors import InvalidRequest

Kind = Literal["standalone", "sentinel", "cluster"]
FilePath = str | os.PathLike[str]

_KINDS: dict[str, Kind] = {
    "redis": "standalone",
    "rediss": "standalone",
    "unix": "standalone",
    "redis+sentinel": "sentinel",
    "rediss+sentinel": "sentinel",
    "redis+cluster": "cluster",
    "rediss+cluster": "cluster",
}
_PARAMETERS: dict[Kind, tuple[str, ...]] = {
    "standalone": ("db",),
    "sentinel": ("db", "sentinel_username", "sentinel_password"),
    "cluster": (),
}
_URL = re.compile(r"(?P<scheme>[\w+]+)://(?P<authority>[^/?]*)(?P<path>[^?]*)\??(?P<query>.*)")
_HOST = re.compile(r"(?:\[(?P<v6>[0-9A-Fa-f:.]+(?:%[\w.-]+)?)\]|(?P<name>[\w.-]*))(?::(?P<port>[^:]*))?")
_ESCAPE = "in a user name or password, write / ? # @ as %2F %3F %23 %40"


@dataclass(frozen=True, slots=True)
class Address:
    """A host and port, or the path of a Unix socket with port 0."""

    host: str
    port: int = 0

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Login:
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Tls:
    """Paths of PEM files."""

    ca: str | None = None
    cert: str | None = None
    key: str | None = None


@dataclass(frozen=True, slots=True)
class Target:
    """`seeds` is the server itself, the sentinels, or some nodes of the cluster."""

    kind: Kind
    seeds: tuple[Address, ...]
    db: int = 0
    service: str = ""
    tls: Tls | None = None
    login: Login = field(default=Login(), repr=False)
    sentinel_login: Login = field(default=Login(), repr=False)

    @classmethod
    def parse(
        cls,
        url: str,
        *,
        tls_ca: FilePath | None = None,
        tls_cert: FilePath | None = None,
        tls_key: FilePath | None = None,
    ) -> Self:
        parts = _URL.fullmatch(url.strip())
        if parts is None or (scheme := parts["scheme"].lower()) not in _KINDS:
            raise _bad(f"it must be one line that starts with one of {', '.join(f'{s}://' for s in _KINDS)}")
        kind, path = _KINDS[scheme], parts["path"]
        if "#" in url or (scheme != "unix" and "@" in path + parts["query"]):
            raise _bad(_ESCAPE)
        userinfo, _, hosts = parts["authority"].rpartition("@")
        username, _, password = userinfo.partition(":")
        query = _query(parts["query"], _PARAMETERS[kind])

        seeds: tuple[Address, ...]
        if scheme == "unix":
            if hosts or not path.strip("/"):
                raise _bad("a Unix socket needs an absolute path, as in unix:///run/redis.sock")
            seeds, path = (Address(_unescape(path)),), ""
        else:
            seeds = tuple(dict.fromkeys(_address(host, kind) for host in hosts.split(",")))
        if kind == "standalone" and len(seeds) > 1:
            raise _bad("several hosts need redis+cluster:// or redis+sentinel://")

        service, path = "", path.strip("/")
        if kind == "sentinel":
            service, _, path = path.partition("/")
            if not service:
                raise _bad("name the service, as in redis+sentinel://host:26379/service")
        db = _db(path, query.get("db"))
        if db and kind == "cluster":
            raise _bad("a cluster has only database 0")

        return cls(
            kind=kind,
            seeds=seeds,
            db=db,
            service=_unescape(service),
            tls=_tls(scheme, tls_ca, tls_cert, tls_key),
            login=Login(_unescape(username) or None, _unescape(password) or None),
            sentinel_login=Login(query.get("sentinel_username"), query.get("sentinel_password")),
        )

    @property
    def where(self) -> str:
        """The place in a few words, for messages."""
        seeds = ",".join(map(str, self.seeds))
        return f"{seeds}/{self.service}" if self.service else seeds

    @property
    def redacted(self) -> str:
        """The URL without its passwords."""
        # redis-cli reads a lone word before the @ as the password, so that is left out too.
        username = self.login.password and self.login.username
        user = f"{quote(username, safe='')}@" if username else ""
        if not self.seeds[0].port:
            return f"unix://{user}{quote(self.where)}?db={self.db}"
        scheme = "rediss" if self.tls else "redis"
        if self.kind == "standalone":
            return f"{scheme}://{user}{self.where}/{self.db}"
        path = f"/{quote(self.service, safe='')}/{self.db}" if self.kind == "sentinel" else ""
        return f"{scheme}+{self.kind}://{user}{','.join(map(str, self.seeds))}{path}"


def _bad(cause: str) -> InvalidRequest:
    return InvalidRequest(f"bad Redis URL: {cause}")


def _unescape(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        raise _bad("a percent-escape is not UTF-8; write a plain % as %25") from None


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[0-9]{1,9}", text) is not None


def _address(text: str, kind: Kind) -> Address:
    parts = _HOST.fullmatch(text)
    if parts is None:
        raise _bad("a host must look like name:6379, or [::1]:6379 for IPv6")
    host = parts["v6"] or parts["name"]
    if not host:
        raise _bad("a host is missing, as in redis://localhost:6379/0")
    try:
        host.encode("idna")
    except UnicodeError:
        raise _bad("a host name has an empty or overlong part") from None
    port = parts["port"]
    if port is None:
        port = "26379" if kind == "sentinel" else "6379"
    if not (_is_number(port) and 0 < int(port) < 65536):
        raise _bad("a port must be a number from 1 to 65535")
    return Address(host.replace("%25", "%"), int(port))


def _query(text: str, known: tuple[str, ...]) -> dict[str, str]:
    values = {}
    for pair in filter(None, text.split("&")):
        name, equals, value = pair.partition("=")
        if not equals or not name.isidentifier():
            raise _bad("query parameters are name=value pairs; in a value, write & as %26")
        if name not in known:
            raise _bad(f"unknown query parameter '{name}'; this scheme takes {', '.join(known) or 'none'}")
        if name in values:
            raise _bad(f"the query parameter '{name}' is given twice")
        values[name] = _unescape(value)
    return values


def _db(in_path: str, in_query: str | None) -> int:
    if in_path and in_query is not None:
        raise _bad("the database is given twice")
    text = (in_path or "0") if in_query is None else in_query
    if not _is_number(text):
        raise _bad("the database must be a number, as in redis://localhost:6379/0")
    return int(text)


def _tls(scheme: str, ca: FilePath | None, cert: FilePath | None, key: FilePath | None) -> Tls | None:
    if not scheme.startswith("rediss"):
        if ca or cert or key:
            raise InvalidRequest(f"TLS files were given, but {scheme}:// does not use TLS; use rediss://")
        return None
    if key and not cert:
        raise InvalidRequest("a TLS key was given without its certificate")
    return Tls(_file("CA", ca), _file("certificate", cert), _file("key", key))


def _file(what: str, path: FilePath | None) -> str | None:
    if not path:
        return None
    name = os.path.abspath(os.path.expanduser(path))
    if "-----BEGIN" in name:
        raise InvalidRequest(f"the TLS {what} must be the path of a file, not its contents")
    if not (os.path.isfile(name) and os.access(name, os.R_OK)):
        raise InvalidRequest(f"the TLS {what} file {name!r} is missing or unreadable")
    return name
