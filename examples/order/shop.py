"""The actions of order.yaml. A step can run twice after a crash, so each is keyed by its order."""

from flexiq_redis import Queue

queue = Queue()

CREDIT_LIMIT = 1000


@queue.task(name="charge")
def charge(order_id: int, amount: float) -> dict[str, str]:
    if amount > CREDIT_LIMIT:
        return {"outcome": "declined"}
    print(f"charging {amount} for order {order_id}")
    return {"charge_id": f"ch-{order_id}"}


@queue.task(name="ship")
def ship(order_id: int, approver: str | None) -> dict[str, str]:
    print(f"shipping order {order_id}, approved by {approver or 'someone'}")
    return {"parcel": f"parcel-{order_id}"}


@queue.task(name="refund")
def refund(charge_id: str) -> dict[str, str]:
    print(f"refunding {charge_id}")
    return {"refunded": charge_id}
