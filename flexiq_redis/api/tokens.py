"""API tokens. Through a server, one may mint and revoke only what it holds itself."""

from collections.abc import Sequence
from dataclasses import field
from datetime import datetime
from typing import Annotated, Self

from flexiq_redis.api.message import Message, Prefixed
from flexiq_redis.api.registry import NoParams, Params, Scope, operation
from flexiq_redis.model import tokens
from flexiq_redis.queue import Queue
from flexiq_redis.store.plan import Plan


class NewToken(Params):
    name: str
    scopes: Annotated[tuple[str, ...], "Such as read or produce:queue=emails-*"]
    expire_days: Annotated[int, "From 1 to 365"] = 90


class OneToken(Params):
    id: str


class Token(Message):
    id: str
    name: str
    namespace: str
    scopes: Sequence[str]
    status: Annotated[tokens.TokenStatus, Prefixed("TOKEN_STATUS")]
    created_at: datetime
    expires_at: datetime
    revoked_at: datetime | None
    minted_by: str | None

    @classmethod
    def of(cls, queue: Queue, token: tokens.Token) -> Self:
        return cls.like(token, namespace=queue.namespace, scopes=list(map(str, token.grants)))


class TokenAnswer(Message):
    token: Token


class Minted(TokenAnswer):
    secret: str = field(repr=False)


class TokenList(Message):
    tokens: Sequence[Token]


@operation("tokens.create", "POST", "/v1/tokens", Scope.TOKENS, changes=True)
def create(queue: Queue, params: NewToken) -> Plan[Minted]:
    """Mint a token. This answer is the only one that holds its secret."""
    minted = yield from queue.tokens.plan_create(params.name, params.scopes, expire_days=params.expire_days)
    return Minted(token=Token.of(queue, minted.token), secret=minted.secret)


@operation("tokens.list", "GET", "/v1/tokens", Scope.TOKENS)
def list_tokens(queue: Queue, params: NoParams) -> Plan[TokenList]:
    """List tokens, newest first, revoked and expired ones too."""
    return TokenList(tokens=[Token.of(queue, token) for token in (yield from queue.tokens.plan_list())])


@operation("tokens.show", "GET", "/v1/tokens/{id}", Scope.TOKENS)
def show(queue: Queue, params: OneToken) -> Plan[TokenAnswer]:
    """Read a token."""
    return TokenAnswer(token=Token.of(queue, (yield from queue.tokens.plan_show(params.id))))


@operation("tokens.revoke", "POST", "/v1/tokens:revoke", Scope.TOKENS, changes=True)
def revoke(queue: Queue, params: OneToken) -> Plan[TokenAnswer]:
    """Revoke a token and end its streams. The tokens that it minted stay."""
    return TokenAnswer(token=Token.of(queue, (yield from queue.tokens.plan_revoke(params.id))))
