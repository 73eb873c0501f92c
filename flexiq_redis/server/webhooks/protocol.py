"""The JSON-RPC call that carries a job, its signature, and what an answer means."""

import hmac
import json
from base64 import b64decode, b64encode
from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from flexiq_redis.api.enqueue import accept_encoded
from flexiq_redis.api.wire import Document, document
from flexiq_redis.model.codec import Codec, is_sealed
from flexiq_redis.model.errors import InvalidRequest, UndecodablePayload
from flexiq_redis.model.job import JobInfo
from flexiq_redis.store import claims, webhooks
from flexiq_redis.store.claims import Report
from flexiq_redis.store.enqueue import INLINE_BYTES
from flexiq_redis.store.plan import Plan
from flexiq_redis.store.webhooks import Endpoint

METHOD = "conveyor.task.execute"
PERMANENT_FAILURE = -32001
MAX_ANSWER_BYTES = 4 * 1024 * 1024

_codec = Codec()


def failed(error: str, *, fatal: bool = False) -> Report:
    summary = error.partition("\n")[0]
    return claims.failed(summary, "" if summary == error else error, _codec, fatal=fatal)


def _payload(stored: bytes) -> tuple[str, bytes]:
    if is_sealed(stored):
        return "application/vnd.flexiq.sealed", stored
    args, kwargs = _codec.readable_call(stored)
    given = {"args": args, "kwargs": kwargs} if args and kwargs else kwargs or args
    return "application/json", json.dumps(given, separators=(",", ":")).encode()


def _metadata(text: str | None) -> Document:
    """Always an object, for receivers in typed languages."""
    if text is None:
        return {}
    with suppress(UndecodablePayload):
        if isinstance(found := _read_json(text.encode()), dict):
            return found
    return {"text": text}


def deadline(job: JobInfo) -> Document:
    return document(deadline=job.started_at and job.started_at + job.timeout)


def call(job: JobInfo, receipt: str, endpoint: Endpoint) -> Document:
    """Raises UndecodablePayload."""
    if claims.LACKS_INPUTS in job.headers:
        raise UndecodablePayload("a server cannot put encrypted results among the arguments of a flow's step")
    content_type, payload = _payload(job.payload or b"")
    params = document(
        task_id=job.id,
        queue=job.queue,
        type=job.task,
        attempt=job.retry_count + 1,
        max_retry=job.max_retries,
        **deadline(job),
        content_type=content_type,
        payload=b64encode(payload).decode(),
        metadata=_metadata(job.metadata),
        lease=document(token=receipt, heartbeat_interval=endpoint.heartbeat_interval),
    )
    return {"jsonrpc": "2.0", "id": job.id, "method": METHOD, "params": params}


def signed_headers(body: bytes, secrets: Sequence[str], timestamp: int) -> dict[str, str]:
    signed = b"%d.%b" % (timestamp, body)
    return {
        "Content-Type": "application/json",
        "X-Conveyor-Timestamp": str(timestamp),
        "X-Conveyor-Signature": ",".join(f"v1={hmac.digest(s.encode(), signed, 'sha256').hex()}" for s in secrets),
    }


def _read_json(data: bytes) -> Any:
    """An object or an array, else None. Unlike orjson alone, the codec never rounds a long integer."""
    data = data.removeprefix(BOM_UTF8).lstrip()
    return _codec.decode_value(data) if data.startswith((b"{", b"[")) else None


def answers(body: bytes, ids: Sequence[str]) -> dict[str, Document]:
    """By job id, the responses in a body that have a result or an error."""
    try:
        said = _read_json(body)
    except UndecodablePayload:
        return {}
    if isinstance(said, dict) and said.get("id") is None and len(ids) == 1:
        said["id"] = ids[0]
    wanted = set(ids)
    return {
        one["id"]: one
        for one in (said if isinstance(said, list) else [said])
        if isinstance(one, dict) and isinstance(one.get("id"), str) and one["id"] in wanted
        if one.get("result") is not None or one.get("error") is not None
    }


def _result(result: Document) -> bytes:
    if (sealed := result.get("sealedValue")) is None:
        return _codec.encode_value(result.get("value"))
    with suppress(ValueError, TypeError):
        if is_sealed(data := b64decode(sealed, validate=True)):
            return accept_encoded(_codec, data, is_call=False)
    raise InvalidRequest("sealedValue must be a sealed envelope, in base64")


def report(answer: Document) -> Plan[Report]:
    """What a response or a later report asks for. Raises InvalidRequest."""
    match answer:
        case {"error": dict(error)}:
            code, message = error.get("code"), error.get("message")
            text = message if isinstance(message, str) and message.strip() else f"JSON-RPC error {code!r:.40}"
            return failed(text, fatal=code == PERMANENT_FAILURE)
        case {"error": error} if error is not None:
            raise InvalidRequest("error must be an object with a code and a message")
        case {"result": {"status": "accepted"}}:
            return webhooks.ACCEPTED
        case {"result": {"status": "completed"}}:
            data = _result(answer["result"])
            return claims.completed(data) if len(data) <= INLINE_BYTES else (yield from claims.completed_large(data))
    raise InvalidRequest('there must be an error, or a result whose status is "completed" or "accepted"')
