import logging

from flexiq_redis import Queue, Retry, current_job
from tests.support.workers import note

app = Queue()


@app.on_worker_start
def start_sentry():
    import sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration
    from sentry_sdk.transport import Transport

    class Capture(Transport):
        def capture_envelope(self, envelope):
            if event := envelope.get_event():
                note("event", event=event)

    sentry_sdk.init(
        transport=Capture(),
        auto_enabling_integrations=False,
        integrations=[LoggingIntegration(event_level=logging.ERROR)],
    )


@app.task(max_retries=0, queue="billing")
def divide():
    return 1 / 0


@app.task(max_retries=0, isolated=True)
async def look_up():
    return {}["missing"]


@app.task
def later():
    if not current_job.retry_count:
        raise Retry(delay=0)


def test_each_failure_reaches_sentry_once_with_its_exception_and_job(queue, start_worker, journal):
    jobs = [divide.delay(), look_up.delay(), later.delay()]
    worker = start_worker()
    assert [job.join(60).status for job in jobs] == ["dead", "dead", "complete"]
    worker.stop()

    events = {entry.event["extra"]["job_id"]: entry.event for entry in journal.read("event")}
    assert len(journal.read("event")) == 2
    for job, task, error in ((jobs[0], divide, "ZeroDivisionError"), (jobs[1], look_up, "KeyError")):
        event = events[job.id]
        (exception,) = event["exception"]["values"]
        assert (exception["type"], exception["stacktrace"]["frames"][-1]["function"]) == (error, task.__name__)
        assert (event["level"], event["extra"]["task"], event["extra"]["queue"]) == ("error", task.name, task.queue)
