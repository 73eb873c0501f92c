"""`Idempotency-Key` on an enqueue.

Jobs take their ids from the key, which covers a resend for as long as they are stored. The scripts take their
tickets from it, which covers a minute whatever becomes of the jobs, and gives the first answer again.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from itertools import count
from uuid import NAMESPACE_URL, uuid5

from flexiq_redis.api.enqueue import NewJob, NewJobs
from flexiq_redis.api.wire import Document
from flexiq_redis.model.tokens import Token


def with_ids(params: NewJob | NewJobs, token: Token, key: bytes) -> NewJob | NewJobs:
    def named(job: NewJob, index: int) -> NewJob:
        if job.id is not None:
            return job
        return replace(job, id=str(uuid5(NAMESPACE_URL, f"flexiq:enqueue\n{token.id}\n{key.hex()}\n{index}")))

    if isinstance(params, NewJob):
        return named(params, 0)
    return NewJobs(jobs=tuple(named(job, index) for index, job in enumerate(params.jobs)))


def tickets(given: Document, token: Token, key: bytes) -> Iterator[bytes]:
    """One for each write of the request, as `receipt.lua` reads them."""
    name = sha256(json.dumps([token.id, key.hex(), given]).encode()).hexdigest()[:32]
    return (f"{1:012}{name}.{number}".encode() for number in count())
