"""Minting, presenting and revoking tokens, and the browser's login."""

import json

import pytest

from flexiq_redis import Queue
from flexiq_redis.model.errors import InvalidRequest
from flexiq_redis.model.tokens import Grant
from tests.support.commands import rows, run
from tests.support.serving import read_event

PAGE = {"X-Flexiq-Dashboard": "1"}


def expire(server, namespace, token_id):
    with server.client(namespace) as client:
        key = f"flexiq:{{{namespace}}}:tokens"
        client.hset(key, token_id, json.dumps(json.loads(client.hget(key, token_id)) | {"expires": 1}))


def test_the_command_prints_the_secret_alone_and_redis_keeps_only_its_hash(server, namespace, queue):
    done = run("tokens create --name ci --scope read --scope produce:queue=emails-*")
    (row,) = rows("tokens list")
    assert done.stderr.startswith(f"Minted 'ci' (id {row['id']}). This is the only time")
    assert (row["scopes"], row["status"]) == ("read produce:queue=emails-*", "active")
    (token,) = queue.tokens.list()
    assert (token.expires_at - token.created_at).days == 90
    random_part = done.stdout.strip().rpartition("_")[2]
    assert len(random_part) == 64
    with server.client(namespace) as client:
        prefix = f"flexiq:{{{namespace}}}:"
        stored = [client.hgetall(prefix + "tokens"), client.xrange(prefix + "audit")]
        assert random_part not in repr(stored)
    assert rows("tokens revoke", row["id"]) == rows("tokens revoke", row["id"]) == rows("tokens show", row["id"])
    assert rows("tokens list")[0]["status"] == "revoked"
    assert [entry.kind for entry in queue.audit.list(target=f"token:{row['id']}").items] == ["revoke", "mint"]
    assert "TOKEN_NOT_FOUND" in run("tokens show 0", status=1).stderr
    assert random_part not in run("tokens revoke", done.stdout.strip(), status=2).stderr


@pytest.mark.parametrize(
    "text", ["root", "read:", "read:queue=", "read:queue=*a", "read:job=a", "read:queue=a,queue=b", "tokens:queue=a"]
)
def test_a_malformed_grant_is_refused(text):
    with pytest.raises(InvalidRequest):
        Grant.parse(text)


@pytest.mark.parametrize(
    ("held", "wanted", "covered"),
    [
        ("read", "read:queue=a", True),
        ("read:queue=a*", "read:queue=ab*,task=t", True),
        ("read:queue=*", "read", True),
        ("read:queue=ab*", "read:queue=a*", False),
        ("read:queue=a", "read:queue=a*", False),
        ("read:queue=a", "read:queue=*", False),
        ("read:queue=a,task=t", "read:queue=a", False),
        ("admin", "inspect", False),
    ],
)
def test_a_grant_covers_only_what_is_no_wider(held, wanted, covered):
    assert Grant.parse(held).covers(Grant.parse(wanted)) is covered


def test_every_bad_credential_gets_the_same_answer(served, queue, server, namespace):
    good, revoked, expired = (queue.tokens.create("t", "read") for _ in range(3))
    queue.tokens.revoke(revoked.token.id)
    expire(server, namespace, expired.token.id)
    foreign = Queue(namespace=f"{namespace}-other").tokens.create("t", "read")
    secrets = [None, "x", "\xe9", good.secret[:-8] + "0" * 8, revoked.secret, expired.secret, foreign.secret]
    answers = [served.get("/v1/stats", secret) for secret in secrets]
    assert {(answer.refusal, answer.text) for answer in answers} == {((401, "UNAUTHENTICATED"), answers[0].text)}
    assert served.get("/v1/stats", good.secret).status == 200
    assert queue.tokens.show(expired.token.id).status == "expired"


def test_a_token_mints_and_revokes_nothing_wider_or_longer_than_itself(served, queue):
    parent = queue.tokens.create("parent", ["tokens", "produce:queue=mail-*"], expire_days=30)

    def mint(scope, days=7):
        return served.post("/v1/tokens", parent.secret, {"name": "child", "scopes": [scope], "expireDays": days})

    for scope in ("admin", "produce", "produce:queue=mail*"):
        assert mint(scope).refusal == (403, "SCOPE_DENIED")
    assert "ask for at most 29 days" in mint("tokens", 90).json["error"]["message"]
    wider = queue.tokens.create("wider", "produce").token
    assert served.post("/v1/tokens:revoke", parent.secret, {"id": wider.id}).refusal == (403, "SCOPE_DENIED")

    child = mint("produce:queue=mail-eu").json
    assert child["token"]["mintedBy"] == parent.token.id
    assert served.post("/v1/tokens:revoke", parent.secret, {"id": parent.token.id}).status == 200
    assert served.get("/v1/stats?queue=mail-eu", child["secret"]).status == 200
    assert [entry.kind for entry in queue.audit.list(token_id=parent.token.id).items] == ["revoke", "mint"]


def test_once_revoking_returns_the_token_is_refused_and_its_streams_end(served, queue):
    minted, job = queue.tokens.create("t", "read"), queue.enqueue("a")
    with (
        served.open("GET", "/v1/events", minted.secret) as tail,
        served.open("GET", f"/v1/events:jobs?ids={job.id}", minted.secret) as follow,
    ):
        assert served.get("/v1/stats", minted.secret).status == 200
        queue.tokens.revoke(minted.token.id)
        assert served.get("/v1/stats", minted.secret).status == 401
        job.cancel()
        for stream in (tail, follow):
            events = list(iter(lambda stream=stream: read_event(stream), None))
            assert events[-1]["data"]["error"]["reason"] == "UNAUTHENTICATED"
            assert "CANCELLED" not in repr(events)


def test_a_login_is_a_guarded_cookie_that_only_the_dashboard_can_use(served, queue, namespace):
    minted = queue.tokens.create("ops", ["inspect"])
    login = served.post("/session", body={"token": minted.secret}, headers=PAGE | {"Origin": served.endpoint})
    cookie, *attributes = login.headers["set-cookie"].lower().split("; ")
    assert {"httponly", "samesite=strict"} <= set(attributes) and "secure" not in attributes
    ours = PAGE | {"Cookie": cookie}
    who = served.get("/session", headers=ours).json
    assert (who["name"], who["scopes"], who["namespace"], who["readOnly"]) == ("ops", ["inspect"], namespace, False)
    assert served.get("/v1/queues", headers=ours | {"Sec-Fetch-Site": "same-origin"}).status == 200

    foreign = [{"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
    for headers in [{"Cookie": cookie}, *(ours | other for other in foreign)]:
        for method, path in [
            ("GET", "/v1/queues"),
            ("GET", "/v1/events"),
            ("POST", "/session"),
            ("DELETE", "/session"),
        ]:
            assert served.ask(method, path, headers=headers).refusal == (403, "CROSS_SITE")
    assert "access-control-allow-origin" not in served.ask("OPTIONS", "/v1/jobs", headers=foreign[0]).headers

    proxied = served.post("/session", body={"token": minted.secret}, headers=PAGE | {"X-Forwarded-Proto": "https"})
    assert "Secure" in proxied.headers["set-cookie"]
    assert "Max-Age=0" in served.ask("DELETE", "/session", headers=ours).headers["set-cookie"]
    queue.tokens.revoke(minted.token.id)
    assert served.get("/session", headers=ours).status == 401
    refused = served.post("/session", body={"token": minted.secret}, headers=PAGE)
    assert refused.status == 401 and "set-cookie" not in refused.headers
