"""End-to-end encryption through a server: bodies are encoded before they are sent, and opened when they come."""

from base64 import b64decode
from collections.abc import Generator
from contextlib import closing

from flexiq_redis.api.documents import readable
from flexiq_redis.api.wire import Document, document
from flexiq_redis.cli.backend import Backend
from flexiq_redis.model.codec import Codec
from flexiq_redis.store.text import MAX_SUMMARY, pack_summary, pack_traceback


class Sealing:
    """Wraps a remote backend. It encodes without a key too, so that values beyond JSON's range arrive exactly."""

    def __init__(self, inner: Backend, codec: Codec) -> None:
        self._inner, self._codec = inner, codec

    def call(self, name: str, params: Document) -> Document:
        return self._open(self._inner.call(name, self._seal(name, params)))

    def stream(self, name: str, params: Document) -> Generator[Document, None, None]:
        with closing(self._inner.stream(name, self._seal(name, params))) as answers:
            yield from map(self._open, answers)

    def close(self) -> None:
        self._inner.close()

    def _seal(self, name: str, params: Document) -> Document:
        codec, params = self._codec, dict(params)
        match name:
            case "enqueue.one":
                return self._seal_job(params)
            case "enqueue.many" | "enqueue.transaction":
                return params | {"jobs": [self._seal_job(dict(job)) for job in params["jobs"]]}
            case "consumer.ack" if "returnValue" in params:
                result = codec.encode_value(params.pop("returnValue"))
                return params | document(result=result)
            case "consumer.nack" if codec.keyring and params.get("error") and not params.get("release"):
                error = params.pop("error")
                summary = error.partition("\n")[0][:MAX_SUMMARY]
                detail = pack_traceback("" if error == summary else error, codec)
                return params | {"sealedError": document(summary=pack_summary(summary, codec), detail=detail)}
        return params

    def _seal_job(self, job: Document) -> Document:
        args, kwargs = job.pop("args", None) or [], job.pop("kwargs", None)
        if job.keys() & {"uniqueFor", "debounce"} and "uniqueKey" not in job:
            job["uniqueKey"] = f"auto:{self._codec.fingerprint([job['taskName'], *args], kwargs)}"
        return job | document(payload=self._codec.encode_call(args, kwargs))

    def _open(self, answer: Document) -> Document:
        if self._codec.keyring:
            for job in filter(None, [answer.get("job"), *answer.get("jobs", ())]):
                payload, result = (b64decode(job[key]) if key in job else None for key in ("payload", "result"))
                job |= readable(self._codec, payload, result)
        return answer
