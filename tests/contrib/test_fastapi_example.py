import pytest
from fastapi.testclient import TestClient

from examples.fastapi_app import tasks
from examples.fastapi_app.web import api
from flexiq_redis import testing

app = tasks.queue


@pytest.fixture
def client():
    with TestClient(api) as client:
        yield client


def test_a_request_is_answered_at_once_and_its_result_comes_from_a_worker(client, queue, start_worker):
    posted = client.post("/analyses", json={"text": "To be or not to be"})
    path = f"/analyses/{posted.json()['id']}"
    assert posted.status_code == 202
    assert client.get(path).json()["status"] == "pending"
    start_worker(app="examples.fastapi_app.tasks:queue")
    answer = client.get(path, params={"wait": 30}).json()
    assert (answer["status"], answer["report"]) == ("complete", {"words": 6, "commonest": ["to", "be", "or"]})


def test_only_analyses_can_be_read(client, queue):
    for job_id in ("unknown", "x" * 5000, queue.enqueue("payroll").id):
        assert client.get(f"/analyses/{job_id}").status_code == 404


def test_the_app_can_be_tested_with_no_server(client):
    with testing.inline(app):
        job_id = client.post("/analyses", json={"text": "..."}).json()["id"]
        assert client.get(f"/analyses/{job_id}").json() == {"id": job_id, "status": "dead", "report": None}


def test_an_unreachable_redis_is_a_503(client):
    app.configure()
    assert client.post("/analyses", json={"text": "hello"}).status_code == 503
