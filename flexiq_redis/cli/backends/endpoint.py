"""A server's endpoint, and connections to it."""

import socket
import ssl
from http.client import HTTPConnection, HTTPSConnection
from ipaddress import ip_address
from os.path import expanduser
from urllib.parse import quote, urlsplit

from flexiq_redis.cli.session import Server
from flexiq_redis.model.errors import InvalidRequest

_CONNECT_SECONDS = 10
_SPELLING = "Write http://host:port for plaintext, https://host:port for TLS, or unix:/path/to.sock for a Unix socket"


class _UnixConnection(HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(_CONNECT_SECONDS)
        self.sock.connect(self._path)


def _tls(server: Server) -> ssl.SSLContext:
    ca, cert, key = (path and expanduser(path) for path in (server.tls_ca, server.tls_cert, server.tls_key))
    if key and not cert:
        raise InvalidRequest("a TLS key was given without its certificate")
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            # With no passphrase at all, OpenSSL would stop to ask the terminal for an encrypted key's.
            context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise InvalidRequest(f"cannot use the files of --tls-ca, --tls-cert and --tls-key: {error}") from None
    return context


class Endpoint:
    def __init__(self, server: Server) -> None:
        self.name = text = server.endpoint.strip()
        scheme, _, rest = text.partition(":")
        self._scheme = scheme = scheme.lower()
        if scheme != "unix" and "@" in text:
            raise InvalidRequest("an endpoint holds no user or password; put the token in FLEXIQ_TOKEN")
        if not (rest if scheme == "unix" else scheme in ("http", "https") and rest.startswith("//")):
            raise InvalidRequest(f"`{text:.200}` names no transport. {_SPELLING}")
        if scheme != "https" and (server.tls_ca or server.tls_cert or server.tls_key):
            raise InvalidRequest(f"TLS files are set, but {text} is not an https:// endpoint")
        self._tls = _tls(server) if scheme == "https" else None
        self._path, self.host, self.prefix = rest.removeprefix("//"), "localhost", ""
        if scheme != "unix":
            try:
                url = urlsplit(text)
                self.host, self._port, self.prefix = url.hostname or "", url.port, quote(url.path.rstrip("/"), "/%")
                usable = self.host.encode("idna") and " " not in text and not (url.query or url.fragment)
            except ValueError:
                usable = False
            if not usable:
                raise InvalidRequest(f"`{text:.200}` is not an endpoint. {_SPELLING}")

    @property
    def is_cleartext(self) -> bool:
        """Whether a request leaves this machine unencrypted."""
        if self._scheme != "http" or self.host == "localhost":
            return False
        try:
            return not ip_address(self.host).is_loopback
        except ValueError:
            return True

    def connection(self) -> HTTPConnection:
        """Not yet connected."""
        if self._scheme == "unix":
            return _UnixConnection(self._path)
        if self._tls:
            return HTTPSConnection(self.host, self._port or 443, timeout=_CONNECT_SECONDS, context=self._tls)
        return HTTPConnection(self.host, self._port or 80, timeout=_CONNECT_SECONDS)

    def advice(self, error: Exception) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            return "check the host name, and --tls-ca or FLEXIQ_TLS_CA"
        if isinstance(error, ConnectionRefusedError | FileNotFoundError | socket.gaierror | TimeoutError):
            return "check FLEXIQ_ENDPOINT, and that 'flexiq-redis serve' runs there"
        if self._tls:
            return "check that the port speaks TLS, and whether it wants --tls-cert and --tls-key"
        return "if the server expects TLS, use https://"
