"""A namespace that is made to be thrown away."""

import os

from flexiq_redis.store.plan import Plan, call


def new_name() -> str:
    return f"scratch-{os.urandom(16).hex()}"


def check_removable() -> Plan[None]:
    """Raises if this user could not clear up afterwards. Run it before the first write."""
    yield from call("remove_scratch", cursor="0")


def remove() -> Plan[None]:
    """Ends after a pass that finds nothing, as an interrupted request may land during the one before."""
    cursor, removed = "0", 0
    while True:
        reply, _ = yield from call("remove_scratch", cursor=cursor)
        cursor, removed = reply["cursor"], removed + reply["removed"]
        if cursor == "0":
            if not removed:
                return
            removed = 0
