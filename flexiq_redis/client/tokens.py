"""`queue.tokens`: the credentials that a server accepts."""

from collections.abc import Iterable, Sequence

from flexiq_redis.client.core import Subject, sync_and_async
from flexiq_redis.model import names
from flexiq_redis.model.errors import InvalidRequest
from flexiq_redis.model.tokens import TRUST_SECONDS, Grant, Minted, ScopeDenied, Token
from flexiq_redis.store import tokens
from flexiq_redis.store.audit import actor
from flexiq_redis.store.plan import Plan, Sleep

MAX_GRANTS = 100
_DAY_MS = 86_400_000


def _caller(grants: Sequence[Grant], verb: str) -> Plan[Token | None]:
    """The token that is acting, if one is. It must hold all of `grants`."""
    who = actor.get()
    if who is None or who.token_id is None:
        return None
    caller = yield from tokens.read(who.token_id)
    for grant in grants:
        if not any(own.covers(grant) for own in caller.grants):
            raise ScopeDenied(
                f"this credential cannot {verb} `{grant}`: none of its own grants covers it. "
                "A token may only hand on, or take away, grants it holds itself.",
                grant.scope,
            )
    return caller


class Tokens(Subject):
    def plan_create(self, name: str, scopes: str | Iterable[str], *, expire_days: int = 90) -> Plan[Minted]:
        """A scope may be narrowed, as in `produce:queue=emails-*`. The secret cannot be read again."""
        name = names.text_name(name, "token name")
        lifetime = names.whole(expire_days, "expire_days", 1, 365) * _DAY_MS
        spelled = [scopes] if isinstance(scopes, str) else list(scopes)
        if not 0 < len(spelled) <= MAX_GRANTS:
            raise InvalidRequest(f"give from 1 to {MAX_GRANTS} scopes, not {len(spelled)}")
        grants = list(dict.fromkeys(map(Grant.parse, spelled)))
        return (yield from tokens.mint(name, grants, lifetime, (yield from _caller(grants, "grant"))))

    def plan_show(self, token_id: str) -> Plan[Token]:
        return tokens.read(_checked(token_id))

    def plan_list(self) -> Plan[Sequence[Token]]:
        """Newest first, revoked and expired ones too."""
        return sorted((yield from tokens.read_all()), key=lambda token: (token.created_at, token.id), reverse=True)

    def plan_revoke(self, token_id: str) -> Plan[Token]:
        """Once this returns, no server accepts the token. Those that it minted stay."""
        yield from _caller((yield from self.plan_show(token_id)).grants, "revoke")
        token = yield from tokens.revoke(token_id)
        yield Sleep(TRUST_SECONDS)
        return token

    create, acreate = sync_and_async(plan_create)
    show, ashow = sync_and_async(plan_show)
    revoke, arevoke = sync_and_async(plan_revoke)
    list, alist = sync_and_async(plan_list)


def _checked(token_id: str) -> str:
    if names.text_name(token_id, "token id").startswith("fqr_"):
        raise InvalidRequest("that is a token's secret; give its id, the 16 characters after fqr_")
    return token_id
