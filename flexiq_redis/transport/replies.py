"""What an error reply means for the request that drew it."""

import orjson
from hiredis import ReplyError

from flexiq_redis.model.errors import FlexiqError, RedisFull, RedisRefused, error_for

# The command did not run, and may on another node or a little later.
_PASSING = frozenset(
    {
        "LOADING",
        "BUSY",
        "TRYAGAIN",
        "ASK",
        "MOVED",
        "CLUSTERDOWN",
        "MASTERDOWN",
        "READONLY",
        "UNBLOCKED",
        "NOREPLICAS",
    }
)


class ScriptMissing(Exception):
    """Send the request again, with the script's source."""


def meaning(reply: ReplyError, where: str) -> Exception:
    """ScriptMissing, a ConnectionError (reconnect and resend) or the FlexiqError to raise."""
    text = str(reply)
    code = text.partition(" ")[0]
    if code == "FLEXIQ":
        refusal = orjson.loads(text[len(code) : text.rindex("}") + 1])
        return error_for(refusal["reason"], refusal["message"])
    if code == "NOSCRIPT":
        return ScriptMissing()
    if code in _PASSING:
        return ConnectionError(text.partition(". ")[0])
    if code == "OOM":
        return RedisFull(f"Redis at {where} is out of memory; let workers drain it, or raise maxmemory")
    if code in ("NOPERM", "NOAUTH", "MISCONF") or "ACL" in text or "can't run this command" in text:
        return RedisRefused(f"Redis at {where} refused the request: {text}; see 'flexiq-redis doctor'")
    return FlexiqError(f"Redis at {where} answered: {text}")
