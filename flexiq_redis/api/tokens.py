"""API tokens. Through a server, one may mint and revoke only what it holds itself."""

from dataclasses import dataclass
from typing import Annotated

from flexiq_redis.api.registry import NoParams, Scope, operation
from flexiq_redis.api.wire import Document, document
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.tokens import Token
from flexiq_redis.store.plan import Plan


@dataclass(frozen=True, slots=True, kw_only=True)
class NewToken:
    name: str
    scopes: Annotated[tuple[str, ...], "Such as read or produce:queue=emails-*"]
    expire_days: Annotated[int, "From 1 to 365"] = 90


@dataclass(frozen=True, slots=True, kw_only=True)
class OneToken:
    id: str


def _token(queue: Queue, token: Token) -> Document:
    return document(
        id=token.id,
        name=token.name,
        namespace=queue.namespace,
        scopes=list(map(str, token.grants)),
        status=f"TOKEN_STATUS_{token.status.name}",
        created_at=token.created_at,
        expires_at=token.expires_at,
        revoked_at=token.revoked_at,
        minted_by=token.minted_by,
    )


@operation("tokens.create", "POST", "/v1/tokens", Scope.TOKENS, changes=True)
def create(queue: Queue, params: NewToken) -> Plan[Document]:
    """Mint a token. This answer is the only one that holds its secret."""
    minted = yield from queue.tokens.plan_create(params.name, params.scopes, expire_days=params.expire_days)
    return {"token": _token(queue, minted.token), "secret": minted.secret}


@operation("tokens.list", "GET", "/v1/tokens", Scope.TOKENS)
def list_tokens(queue: Queue, params: NoParams) -> Plan[Document]:
    """List tokens, newest first, revoked and expired ones too."""
    return {"tokens": [_token(queue, token) for token in (yield from queue.tokens.plan_list())]}


@operation("tokens.show", "GET", "/v1/tokens/{id}", Scope.TOKENS)
def show(queue: Queue, params: OneToken) -> Plan[Document]:
    """Read a token."""
    return {"token": _token(queue, (yield from queue.tokens.plan_show(params.id)))}


@operation("tokens.revoke", "POST", "/v1/tokens:revoke", Scope.TOKENS, changes=True)
def revoke(queue: Queue, params: OneToken) -> Plan[Document]:
    """Revoke a token and end its streams. The tokens that it minted stay."""
    return {"token": _token(queue, (yield from queue.tokens.plan_revoke(params.id)))}
