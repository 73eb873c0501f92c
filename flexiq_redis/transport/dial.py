"""A short conversation with one node, over redis-py's connections, with its failures as our errors."""

import socket
import ssl
import time
from contextlib import suppress
from typing import Any, Self

import redis
from redis.backoff import NoBackoff
from redis.connection import AbstractConnection
from redis.exceptions import AuthenticationError, RedisError, ResponseError
from redis.retry import Retry

from flexiq_redis.model.errors import FlexiqError, RedisRefused, RedisUnavailable
from flexiq_redis.transport.target import Address, Login, Target

_PASSING = {"LOADING", "BUSY", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN"}
# A peer that vanishes is noticed in about 30 s, where the system's default is two hours.
_KEEPALIVE = {
    getattr(socket, name): value
    for name, value in {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}.items()
    if hasattr(socket, name)
}


class Declined(RedisRefused):
    """The node answered one command with an error; the conversation can go on."""

    def __init__(self, message: str, code: str = "", text: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.text = text


class _TlsConnection(redis.SSLConnection):
    """redis-py adds a given authority to the platform's roots; here it replaces them."""

    def _build_ssl_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_certs)
        if self.certfile:
            # With no passphrase at all, OpenSSL would stop to ask the terminal for an encrypted key's.
            context.load_cert_chain(self.certfile, self.keyfile, password="")
        return context


class Dial:
    """A logged-in connection that must finish its business by `deadline`, on the monotonic clock."""

    def __init__(self, target: Target, address: Address, deadline: float, *, sentinel: bool = False) -> None:
        self.address = address
        self.name = f"{'Sentinel' if sentinel else 'Redis'} at {address}"
        self._target = target
        self._deadline = deadline
        self._sentinel = sentinel
        self._connection = self._build(target.sentinel_login if sentinel else target.login)
        try:
            self._connection.connect()  # type: ignore[no-untyped-call]
        except (RedisError, OSError) as error:
            raise self._explain(error) from _os_error(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.disconnect()  # type: ignore[no-untyped-call]

    def ask(self, *command: str | int) -> Any:
        sock = self._socket()
        try:
            sock.settimeout(self._remaining())
            # A server that hangs up has often said why (a TLS alert, too many clients): read that.
            with suppress(ConnectionError, ssl.SSLError):
                sock.sendall(b"".join(self._connection.pack_command(*command)))  # type: ignore[no-untyped-call]
            return self._connection.read_response()
        except (RedisError, OSError) as error:
            raise self._explain(error) from _os_error(error)

    def fields(self, *command: str) -> dict[str, str]:
        """The `name:value` lines of a reply such as INFO's."""
        lines = self.ask(*command).splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def detach(self) -> socket.socket:
        """Take the socket away from redis-py, which would shut it down when collected."""
        sock = self._socket()
        self._connection._sock = None
        return sock

    def _socket(self) -> socket.socket:
        sock: socket.socket | None = self._connection._sock
        if sock is None:
            raise RedisUnavailable(f"cannot reach {self.name} (connection closed)")
        return sock

    def _remaining(self) -> float:
        return max(self._deadline - time.monotonic(), 0.001)

    def _build(self, login: Login) -> AbstractConnection:
        options: dict[str, Any] = {
            "db": 0 if self._sentinel else self._target.db,
            "username": login.username,
            "password": login.password,
            "socket_timeout": self._remaining(),
            "socket_connect_timeout": self._remaining(),
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
            "driver_info": None,
            "decode_responses": True,
            "encoding_errors": "replace",
        }
        host, port, tls = self.address.host, self.address.port, self._target.tls
        if not port:
            return redis.UnixDomainSocketConnection(host, **options)  # type: ignore[no-untyped-call, abstract]
        options.update(host=host, port=port, socket_keepalive=True, socket_keepalive_options=_KEEPALIVE)
        if tls is None:
            return redis.Connection(**options)  # type: ignore[no-untyped-call]
        return _TlsConnection(ssl_ca_certs=tls.ca, ssl_certfile=tls.cert, ssl_keyfile=tls.key, **options)

    def _explain(self, error: RedisError | OSError) -> FlexiqError:
        if isinstance(error, AuthenticationError):
            return RedisRefused(f"{self.name} {self._login_problem(error)}")
        if cause := _os_error(error):
            return self._explain_os(cause)
        code = getattr(error, "status_code", None) or ""
        # An unknown command is quoted back with its arguments, which for AUTH are the password.
        text = str(error).partition(", with args")[0].rstrip(".")
        if code in _PASSING:
            return RedisUnavailable(f"{self.name} is not ready ({text})")
        if isinstance(error, redis.InvalidResponse):
            return RedisRefused(f"what answers at {self.address} is not Redis; check the URL's port")
        if isinstance(error, redis.TimeoutError):
            return self._explain_os(TimeoutError())
        if not isinstance(error, ResponseError) or "max number of clients" in text:
            return RedisUnavailable(f"cannot reach {self.name} ({text.lower()})")
        if "DB index is out of range" in text:
            return RedisRefused(f"{self.name} has no database {self._target.db}; use a lower one in the URL")
        if "in cluster mode" in text:
            return RedisRefused(f"{self.name} is a cluster node; use redis+cluster://{self.address}")
        return Declined(f"{self.name} refused: {text}", code, text)

    def _login_problem(self, error: AuthenticationError) -> str:
        place = "?sentinel_password=PASSWORD" if self._sentinel else "://USER:PASSWORD@HOST"
        if error.status_code == "NOAUTH":
            return f"needs a password; put it in the URL, as in {place}"
        if "without any password configured" in str(error):
            return "has no password; take it out of the URL"
        return f"refused the user name or password; check {place} in the URL"

    def _explain_os(self, error: OSError) -> FlexiqError:
        if isinstance(error, ssl.SSLCertVerificationError):
            return RedisRefused(
                f"cannot trust the certificate of {self.name} ({error.verify_message.rstrip('.')}); "
                "check the host name and --tls-ca or FLEXIQ_TLS_CA"
            )
        if type(error) is ssl.SSLError and "EOF" not in str(error):
            reason = (getattr(error, "reason", None) or "unusable certificate or key").replace("_", " ")
            return RedisRefused(
                f"TLS with {self.name} failed ({reason.lower()}); "
                "check that the port speaks TLS, and --tls-ca, --tls-cert and --tls-key"
            )
        reason = "timed out" if isinstance(error, TimeoutError) else (error.strerror or str(error)).lower()
        advice = ""
        if self._target.kind == "standalone":
            if isinstance(error, ConnectionRefusedError | FileNotFoundError):
                advice = "; start one with 'flexiq-redis redis start' or set FLEXIQ_REDIS_URL"
            elif isinstance(error, ConnectionResetError) and not self._target.tls:
                advice = "; if it expects TLS, use rediss://"
            else:
                advice = "; check the server, and --url or FLEXIQ_REDIS_URL"
        return RedisUnavailable(f"cannot reach {self.name} ({reason}){advice}")


def _os_error(error: BaseException) -> OSError | None:
    """The system's error beneath redis-py's, if there is one."""
    link: BaseException | None = error
    while isinstance(link, RedisError) and link.status_code is None:
        link = link.__cause__ or link.__context__
    # Our own errors turn up here when the caller dials while handling an earlier failure.
    return link if isinstance(link, OSError) and not isinstance(link, FlexiqError) else None
