"""Takes work over HTTP, and answers before it is done."""

from contextlib import suppress
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from examples.fastapi_app.tasks import Report, analyse, queue
from flexiq_redis import InvalidRequest, JobNotFound, JobStatus, RedisUnavailable, ResultTimeout

api = FastAPI()


class Document(BaseModel):
    text: str = Field(max_length=1_000_000)


class Analysis(BaseModel):
    id: str
    status: JobStatus
    report: Report | None = None


@api.post("/analyses", status_code=202)
async def submit(document: Document) -> Analysis:
    job = await analyse.adelay(document.text)
    return Analysis(id=job.id, status=JobStatus.PENDING)


@api.get("/analyses/{job_id}")
async def read(job_id: str, wait: Annotated[float, Query(ge=0, le=30)] = 0) -> Analysis:
    """Waits up to `wait` seconds for the job to end, without holding a thread."""
    try:
        job = queue.job(job_id)
        with suppress(ResultTimeout):
            await job.ajoin(wait)
        info = await job.ainfo()
    except (JobNotFound, InvalidRequest):
        info = None
    if info is None or info.task != analyse.name:  # other tasks' results are not this route's to show
        raise HTTPException(404, "no such analysis")
    report = await job.aresult() if info.status is JobStatus.COMPLETE else None
    return Analysis(id=job.id, status=info.status, report=report)


@api.exception_handler(RedisUnavailable)
async def unavailable(_request: Request, _error: RedisUnavailable) -> JSONResponse:
    return JSONResponse({"detail": "try again shortly"}, 503, {"Retry-After": "5"})
