"""One browser, two servers and a worker serve the whole module. Each test keeps to queues of its own."""

import os
import re
import threading
from contextlib import contextmanager
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

import pytest
from playwright.sync_api import expect

from flexiq_redis import JobNotFound, Queue, QueueSettings, Retention
from tests.dashboard import rig
from tests.dashboard.shop import ORDER
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer
from tests.support.waiting import wait_for

pytestmark = pytest.mark.xdist_group("dashboard")

MARKUP = '<img src=x onerror="window.pwned=1"><script>window.pwned=1</script>'
PAGES = {
    "Overview": "No queues yet",
    "Queues": "No stored jobs",
    "Jobs": "No jobs yet",
    "Dead letters": "No dead letters",
    "Live events": "Waiting for events",
    "Workflows": "No runs yet",
    "Schedules": "No schedules",
    "Workers": "No worker is running",
    "Limits": "None is set",
    "Audit trail": "through Redis",
}


@pytest.fixture(scope="module")
def browser():
    if not rig.find_chromium():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("the dashboard's tests need Chromium on PATH")
    expect.set_options(timeout=30_000)
    with rig.chromium() as started:
        yield started


@pytest.fixture(scope="module")
def redis(browser):
    with RedisServer() as started:
        yield started


@contextmanager
def site(redis, namespace, directory, *flags):
    env = rig.environment(redis, namespace, directory)
    with Queue(redis.url, namespace=namespace) as queue, rig.serving(env, directory / "server.log", *flags) as url:
        secret = queue.tokens.create("operator", ["inspect", "admin"]).secret
        yield SimpleNamespace(queue=queue, url=url, secret=secret, env=env)


@pytest.fixture(scope="module")
def shop(redis, tmp_path_factory):
    directory = tmp_path_factory.mktemp("shop")
    with site(redis, "shop", directory) as found, rig.working(found.env, directory / "worker.log"):
        wait_for(found.queue.workers.list, 60)
        found.queue.workflows.create(ORDER)
        yield found


@pytest.fixture(scope="module")
def quiet(redis, tmp_path_factory):
    """A read-only server of a namespace that has no worker."""
    with site(redis, "quiet", tmp_path_factory.mktemp("quiet"), "--read-only") as found:
        yield found


class Tab:
    """A page that notes what reaches its console. A test names the refusals that it expects in `refusals`."""

    def __init__(self, page):
        self.page, self.errors, self.refusals = page, [], []
        self.main = page.get_by_role("main")
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda said: said.type in ("error", "warning") and self.errors.append(said.text))
        self._login = None

    def open(self, where, address="", secret=None):
        login = where.url, secret or where.secret
        if login != self._login:
            self.leave()
            rig.log_in(self.page.context, *login)
        self._login = login
        self.page.mouse.move(0, 0)
        self.page.goto(f"{where.url}/#/{address}")
        return self.main

    def leave(self):
        self.page.goto("about:blank")
        self.page.context.clear_cookies()
        self._login = None

    def card(self, title):
        return self.main.get_by_role("region", name=title, exact=True)

    def press(self, name):
        self.main.get_by_role("button", name=name, exact=True).click()

    def answer(self, verb, fields=None, closes=True):
        dialog = self.page.get_by_role("dialog")
        for label, value in (fields or {}).items():
            dialog.get_by_label(label, exact=True).fill(value)
        dialog.get_by_role("button", name=verb, exact=True).click()
        if closes:
            expect(dialog).to_have_count(0)
        return dialog


@pytest.fixture(scope="module")
def only_tab(browser):
    return Tab(browser.new_context(viewport={"width": 1280, "height": 900}, locale="en-US").new_page())


@pytest.fixture
def tab(only_tab):
    only_tab.errors.clear()
    only_tab.refusals.clear()
    yield only_tab
    # Leaving stops the page's requests, so that none is answered during the next test.
    only_tab.page.evaluate("location.hash = '#/nowhere'")
    for main in only_tab.page.locator("main.page").all():
        expect(main).to_contain_text("There is no such page")
    assert [text for text in only_tab.errors if not any(word in text for word in only_tab.refusals)] == []


def bury(queue, name, errors):
    jobs = queue.enqueue_many("import_row", [(n,) for n in range(len(errors))], queue=name)
    for claim, error in zip(queue.consumer.claim(name, count=len(errors)), errors, strict=True):
        claim.nack(error, dead=True)
    return list(jobs)


def test_logging_in_keeps_the_link_and_logging_out_ends_access(tab, shop):
    page, job = tab.page, shop.queue.enqueue("echo", ["hello"])
    tab.refusals.append("status of 401")
    tab.leave()
    policy = page.goto(f"{shop.url}/#/jobs/{job.id}").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("no usable credential")
    page.get_by_label("Token").fill(f" {shop.secret} ")
    page.keyboard.press("Enter")
    expect(tab.card("Result")).to_contain_text("hello")
    assert shop.secret not in page.evaluate("document.cookie + JSON.stringify([localStorage, sessionStorage])")
    page.get_by_label("Log out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.context.cookies() == []


def test_only_the_dashboards_own_files_are_served(tab, shop):
    for path in ["..%2F__init__.py", quote(__file__, safe=""), "js", "%00", ""]:
        assert tab.page.request.get(f"{shop.url}/static/{path}").status == 404, path


def test_a_revoked_token_is_sent_back_to_the_login(tab, shop):
    minted = shop.queue.tokens.create("leaver", "inspect")
    tab.refusals.append("status of 401")
    expect(tab.open(shop, "workers", minted.secret)).to_contain_text("1 worker")
    shop.queue.tokens.revoke(minted.token.id)
    expect(tab.main).to_contain_text("its token was revoked")


def test_every_page_of_an_empty_namespace_says_so(tab, redis, tmp_path):
    with site(redis, "empty", tmp_path) as empty:
        tab.open(empty)
        for title, text in PAGES.items():
            link = tab.page.get_by_role("navigation", name="Pages").get_by_role("link", name=title)
            link.click()
            expect(tab.main.get_by_role("heading", level=1)).to_have_text(title)
            expect(tab.main).to_contain_text(text)
            expect(link).to_have_attribute("aria-current", "page")
        tab.leave()


def test_a_read_only_server_offers_no_change(tab, quiet):
    (job,) = bury(quiet.queue, "frozen", ["ValueError: no"])
    quiet.queue.schedules.put("nightly", "echo", "0 2 * * *")
    for address, text in [
        *(("queues", "frozen"), ("dead", job.id), (f"jobs/{job.id}", "Attempt 1")),
        *(("schedules", "nightly"), ("limits", "256MiB")),
    ]:
        expect(tab.open(quiet, address)).to_contain_text(text)
        assert set(tab.main.locator("button, [type=checkbox]").all_inner_texts()) <= {"Search"}
    expect(tab.page.get_by_role("banner")).to_contain_text("read-only server")


def test_a_burst_of_events_is_counted_but_only_the_newest_are_drawn(tab, quiet):
    expect(tab.open(quiet, "events?queue=burst").locator("h2 .badge")).to_have_text("live")
    quiet.queue.enqueue_many("tick", [()] * 20_000, queue="burst")
    expect(tab.main).to_contain_text("20,000 events seen")
    expect(tab.main.locator("tbody tr")).to_have_count(100)
    tab.press("Freeze")
    last = quiet.queue.enqueue("tick", queue="burst")
    expect(tab.main).to_contain_text("1 event since the list was frozen")
    expect(tab.main).not_to_contain_text(last.id)
    tab.press("Follow")
    expect(tab.main.locator("tbody tr").first).to_contain_text(last.id)


def test_events_resume_after_an_outage_and_a_gap_is_shown(tab, quiet):
    tab.refusals.append("net::ERR_")
    quiet.queue.retention.set(Retention(budget=2**20))  # which also keeps the stream short
    state = tab.main.locator("h2 .badge")
    with Proxy(urlsplit(quiet.url).port) as proxy:

        @contextmanager
        def outage():
            expect(state).to_have_text("live")
            tab.page.context.set_offline(True)
            try:
                proxy.cut()
                expect(state).to_have_text("reconnecting")
                yield
            finally:
                tab.page.context.set_offline(False)

        tab.open(SimpleNamespace(url=f"http://127.0.0.1:{proxy.port}", secret=quiet.secret), "events?queue=outage")
        with outage():
            missed = quiet.queue.enqueue("tick", queue="outage")
        expect(tab.main).to_contain_text(missed.id)
        expect(tab.main.locator("tr.gap")).to_have_count(0)
        with outage():
            quiet.queue.enqueue_many("tick", [()] * 12_000, queue="outage")
        expect(tab.main.locator("tr.gap")).to_contain_text("missed transitions")
        expect(tab.main.get_by_role("status")).to_contain_text("1 gap")
        tab.leave()
    quiet.queue.retention.set(Retention())


def test_a_narrowed_token_sees_and_changes_only_its_own(tab, shop):
    mine, other = (shop.queue.enqueue("chore", queue=name) for name in ("mine", "theirs"))
    secret = shop.queue.tokens.create("team", ["produce:queue=mine"]).secret
    tab.refusals.append("status of 404")
    expect(tab.open(shop, "", secret)).to_contain_text(mine.id)
    assert tab.page.url.endswith("#/jobs?queue=mine")
    expect(tab.page.get_by_role("navigation", name="Pages").get_by_role("link")).to_have_text(["Jobs", "Live events"])
    expect(tab.open(shop, f"jobs/{mine.id}", secret).get_by_role("button")).to_have_text(["Cancel"])
    expect(tab.open(shop, f"jobs/{other.id}", secret).get_by_role("alert")).to_contain_text("job not found")
    expect(tab.open(shop, "limits", secret)).to_contain_text("This token cannot see this page")


def test_the_overview_draws_activity_and_pauses_a_queue_by_keyboard(tab, shop):
    shop.queue.enqueue("charge_card", [1, 5], queue="billing").result(timeout=30)
    shop.queue.enqueue_many("chore", [()] * 1234, queue="backlog")
    row = tab.open(shop).get_by_role("row", name="backlog")
    expect(row.get_by_role("link", name="1,234")).to_have_attribute("href", "#/jobs?status=ready&queue=backlog")
    expect(row).to_contain_text("no worker")
    expect(tab.card("Throughput").locator("rect.good").first).to_be_attached()
    expect(tab.card("Wait time").get_by_role("img")).to_have_accessible_name(re.compile(r"Mean wait \d"))
    row.get_by_role("button").press("Enter")
    expect(row).to_contain_text("paused")
    assert shop.queue.queues.stats("backlog").paused
    tab.page.keyboard.press("Enter")  # the focus has outlived the refresh
    expect(row).not_to_contain_text("paused")
    assert not shop.queue.queues.stats("backlog").paused


def test_a_queues_page_pauses_one_task(tab, shop):
    shop.queue.enqueue("sweep", queue="yard", concurrency_key="tenant-7")
    expect(tab.open(shop, "queues/yard?window=24h")).to_contain_text("tenant-7")
    tab.press("Pause task sweep")
    expect(tab.card("Tasks").locator(".badge", has_text="paused")).to_be_visible()
    assert shop.queue.queues.by_task("yard")[0].paused
    expect(tab.open(shop, "queues/nowhere").get_by_role("alert")).to_contain_text("no queue named nowhere")


def test_jobs_are_searched_paged_and_changed_together(tab, shop):
    jobs = list(shop.queue.enqueue_many("chore", [(n,) for n in range(53)], queue="paged"))
    tab.open(shop, "jobs").get_by_label("Queue", exact=True).fill("paged")
    tab.page.keyboard.press("Enter")
    expect(tab.main.get_by_role("link", name=re.compile("^Ready"))).to_have_text("Ready53")
    expect(tab.main.get_by_label("Queue", exact=True)).to_be_focused()
    tab.main.get_by_role("link", name="Older").click()
    expect(tab.main.locator("tbody tr")).to_have_count(3)
    tab.main.get_by_label("Select every job").check()
    tab.main.get_by_label(f"Select job {jobs[2].id}").uncheck()
    tab.press("Cancel")
    tab.answer("Cancel")
    assert [job.status for job in jobs[:4]] == ["cancelled", "cancelled", "pending", "pending"]
    tab.refusals.append("status of 400")
    expect(tab.open(shop, "jobs?status=asleep").get_by_role("alert")).to_contain_text("unknown status")


def test_a_job_shows_its_arguments_and_result_exactly(tab, shop):
    job = shop.queue.enqueue("echo", [2**63 - 1], {"to": "Zoë"}, job_id="orders/7 #1?")
    tab.open(shop, f"jobs/{quote(job.id, safe='')}")
    for title in ("Result", "Arguments"):
        expect(tab.card(title)).to_contain_text(re.compile(r'9223372036854775807.*"to": "Zoë"', re.S))


def test_a_running_job_shows_progress_and_can_be_cancelled(tab, shop):
    job = shop.queue.enqueue("export_orders", [64], queue="reports")
    expect(tab.open(shop, f"jobs/{job.id}").get_by_role("progressbar")).to_have_attribute("value", "64")
    tab.press("Cancel")
    tab.answer("Cancel")
    expect(tab.main.locator("h1 .badge")).to_have_text("cancelled")


def test_a_waiting_job_is_moved_run_rescheduled_buried_replayed_and_deleted(tab, shop):
    job = shop.queue.enqueue("chore", queue="here", delay=3600)
    state = tab.open(shop, f"jobs/{job.id}").locator("h1 .badge")
    tab.press("Move")
    tab.answer("Move", {"To queue": "there"})
    assert shop.queue.jobs.get(job).queue == "there"
    tab.press("Run now")
    expect(state).to_have_text("ready")
    tab.refusals.append("status of 400")
    tab.press("Reschedule")
    expect(tab.answer("Reschedule", {"Due in": "soon"}, closes=False)).to_contain_text("is not a duration")
    tab.answer("Reschedule", {"Due in": "2h"})
    expect(state).to_have_text("scheduled")
    tab.press("Bury")
    tab.answer("Bury")
    expect(state).to_have_text("dead")
    tab.press("Replay")
    expect(state).to_have_text("ready")
    tab.press("Delete")
    tab.page.keyboard.press("Escape")
    assert job.status == "pending"
    tab.refusals.append("status of 404")  # a refresh may be on its way
    tab.press("Delete")
    tab.answer("Delete")
    expect(tab.main.get_by_role("heading", level=1)).to_have_text("Jobs")
    with pytest.raises(JobNotFound):
        shop.queue.jobs.get(job)


def test_dead_letters_are_replayed_and_deleted_by_cause(tab, shop):
    jobs = bury(shop.queue, "imports", [f"KeyError: row {n}" for n in range(3)] + ["OSError: disk full"] * 2)
    expect(tab.open(shop, "dead?queue=imports")).to_contain_text("5 dead letters from 2 causes")
    tab.card("Causes").get_by_role("link", name="KeyError: row #").click()
    expect(tab.main).to_contain_text("3 dead letters from 1 cause")
    tab.press("Replay matching")
    tab.answer("Replay", {"Spread over": "1h"})
    expect(tab.main).to_contain_text("No dead letter matches")
    assert [job.status for job in jobs] == ["pending"] * 3 + ["dead"] * 2

    expect(tab.open(shop, "dead?queue=imports")).to_contain_text("2 dead letters from 1 cause")
    tab.press("Delete matching")
    expect(tab.page.get_by_role("dialog")).to_contain_text("Delete 2 dead letters")
    shop.queue.jobs.bury(jobs[2])
    tab.answer("Delete")
    assert [job.id for job in shop.queue.dlq.list(queue="imports").items] == [jobs[2].id]


def test_markup_in_a_jobs_text_stays_text(tab, shop):
    expect(tab.open(shop, "events").locator("h2 .badge")).to_have_text("live")
    job = shop.queue.enqueue("fail", [MARKUP], job_id=MARKUP, notes=MARKUP, metadata=MARKUP, max_retries=0)
    wait_for(lambda: job.status == "dead")
    shop.queue.jobs.move(job, to="markup")
    for address in ("events", "jobs?task=fail", f"dead?error={quote(MARKUP)}", "audit", f"jobs/{quote(MARKUP, '')}"):
        expect(tab.open(shop, address)).to_contain_text(MARKUP)
        expect(tab.main.locator("img, script")).to_have_count(0)
    expect(tab.card("Failed attempts").locator("pre").first).to_contain_text("raise ValueError(message)")
    expect(tab.card("Failed attempts").locator("pre").first).to_contain_text(f"ValueError: {MARKUP}")
    assert tab.page.evaluate("window.pwned") is None
    tab.refusals.append("TrustedHTML")
    assert (
        tab.page.evaluate("() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.name } }")
        == "TypeError"
    )


def test_a_worker_is_drained(tab, shop, tmp_path):
    with rig.working(shop.env, tmp_path / "log", queues="spare") as worker:
        row = tab.open(shop, "workers").get_by_role("row").filter(has_text="spare")
        wait_for(lambda: len(shop.queue.workers.list()) == 2, 60)
        row.get_by_role("button", name="Drain").click()
        tab.answer("Drain")
        assert worker.wait() == 0
    assert len(shop.queue.workers.list()) == 1


def test_a_schedule_is_run_paused_and_deleted(tab, shop):
    schedules, name = shop.queue.schedules, "reports/yearly"
    schedules.put(name, "echo", "0 2 1 1 *", timezone="Europe/Berlin", args=["ledger"])
    tab.open(shop, "schedules")
    tab.press(f"Run now: {name}")
    expect(tab.page.locator("#toasts")).to_contain_text(f"Enqueued a job for {name}")
    assert shop.queue.job(schedules.get(name).last_job_id).result(timeout=30) == {"args": ["ledger"]}
    tab.main.get_by_role("link", name=name).click()
    expect(tab.card("Next runs").locator("time")).to_have_count(5)
    expect(tab.card("Arguments")).to_contain_text("ledger")
    tab.press(f"Pause: {name}")
    expect(tab.main.locator("h1 .badge")).to_have_text("paused")
    tab.refusals.append("status of 404")  # a refresh may be on its way
    tab.press("Delete")
    tab.answer("Delete")
    assert schedules.list() == []


def test_limits_are_added_edited_and_lifted(tab, shop):
    queue = shop.queue
    queue.overrides.set_queue("capped", QueueSettings(max_concurrent=4000))
    tab.open(shop, "limits")
    tab.press("Add queue override")
    tab.answer("Save", {"Queue": "capped", "Rate limit": "50/s"})
    expect(tab.card("Queue overrides")).to_contain_text("Rate limit 50/sMost running 4,000")
    tab.press("Edit queue override capped")
    tab.answer("Save", {"Rate limit": ""})
    assert queue.overrides.list()[1]["capped"] == QueueSettings(max_concurrent=4000)
    tab.press("Lift queue override capped")
    tab.answer("Lift")
    assert "capped" not in queue.overrides.list()[1]

    tab.press("Add task override")
    tab.answer("Save", {"Task": "slow", "Timeout": "1h0.25s"})
    tab.press("Edit task override slow")
    tab.answer("Save", {"Retries": "0"})
    override = queue.overrides.list()[0]["slow"]
    assert (override.max_retries, override.timeout) == (0, timedelta(seconds=3600.25))

    tab.press("Edit quota")
    tab.answer("Save", {"Most pending": "900000"})
    assert queue.quota.get().max_pending == 900_000
    tab.press("Add batch thresholds")
    tab.answer("Save", {"Queue": "digest", "Largest batch": "20"})
    assert queue.batches.list()["digest", None].max_size == 20
    tab.press("Edit retention")
    expect(tab.answer("Save", {"Memory budget": "lots"}, closes=False)).to_contain_text("is not a size")
    tab.answer("Save", {"Memory budget": "1.5 GiB"})
    assert queue.retention.get().budget == 3 * 2**29


def test_a_run_is_drawn_and_signalled(tab, shop):
    run = shop.queue.workflows.start("order", {"order_id": 7, "amount": 20})
    tab.open(shop, "workflows?workflow=order").get_by_role("link", name=run.id).click()
    graph = tab.card("Flow")
    expect(graph.locator("[data-step=approval] .state")).to_have_text("waiting")
    expect(graph.locator(".edge.taken")).to_have_text(["success"])
    boxes = graph.locator(".node rect, .edge text").evaluate_all("all => all.map(e => e.getBoundingClientRect())")
    assert len(boxes) == 8 + 10
    assert not [(a, b) for n, a in enumerate(boxes) for b in boxes[:n] if overlap(a, b)]
    tab.press("Signal")
    expect(tab.answer("Send", {"Data, as JSON": "{oops"}, closes=False)).to_contain_text("not JSON")
    tab.answer("Send", {"Data, as JSON": '{"outcome": "approved", "by": 9223372036854775807, "why": ""}'})
    expect(tab.main.locator("h1 .badge")).to_have_text("completed")
    expect(graph.locator(".edge.taken")).to_have_text(["success", "approved", "success"])
    expect(graph.locator("[data-step=refund]")).to_contain_class("unreached")
    output = shop.queue.workflows.status(run, outputs=True).steps["approval"].output
    assert shop.queue.codec.decode_value(output) == {"outcome": "approved", "by": 2**63 - 1, "why": ""}


def overlap(a, b):
    return a["left"] < b["right"] and b["left"] < a["right"] and a["top"] < b["bottom"] and b["top"] < a["bottom"]


def test_a_run_is_cancelled(tab, shop):
    run = shop.queue.workflows.start("order", {"order_id": 8, "amount": 20})
    expect(tab.open(shop, "workflows?view=definitions").get_by_role("link", name="order")).to_be_visible()
    expect(tab.open(shop, "workflows?view=actions").get_by_role("link", name="charge_card")).to_be_visible()
    tab.open(shop, f"workflows/{run.id}")
    tab.press("Cancel")
    tab.answer("Cancel the run")
    assert run.status == "cancelled"
    expect(tab.main.get_by_role("button")).to_have_count(0)


def test_pages_fit_a_phone_and_the_theme_can_be_switched(tab, shop):
    page, (job,) = tab.page, bury(shop.queue, "phone", ["ValueError: " + "long" * 100])
    page.set_viewport_size({"width": 360, "height": 700})
    try:
        for address, text in [("", "phone"), ("dead", job.id), (f"jobs/{job.id}", "Attempt 1"), ("limits", "Quota")]:
            expect(tab.open(shop, address)).to_contain_text(text)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
    finally:
        page.set_viewport_size({"width": 1280, "height": 900})
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", light)


ATTEMPTS = """async (url) => {
  const post = (options) => fetch(url + "/v1/queues:pause", {
    method: "POST", credentials: "include", body: '{"queue": "victim"}', ...options,
  }).then((answer) => answer.type, () => "blocked");
  const framed = new Promise((resolve) => {
    document.body.append(Object.assign(document.createElement("iframe"), { src: url + "/", onload: resolve }));
  });
  const read = fetch(url + "/v1/jobs", { credentials: "include" }).then(() => "read", () => "blocked");
  const answers = [await post({ mode: "no-cors" }), await post({ headers: { "X-Flexiq-Dashboard": "1" } }), await read];
  await framed;
  return answers;
}"""


def test_another_site_cannot_use_the_login(tab, shop):
    """Another port is the hard case: it is the same site to a cookie, so the browser does send the login."""
    form = f"""<form method=post enctype=text/plain action="{shop.url}/v1/queues:pause">
        <input name='{{"queue": "victim' value='"}}'><button>Go</button></form>"""

    class Elsewhere(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(form.encode())

    expect(tab.open(shop, "workers")).to_contain_text("1 worker")
    with ThreadingHTTPServer(("127.0.0.1", 0), Elsewhere) as elsewhere, tab.page.context.new_page() as page:
        threading.Thread(target=elsewhere.serve_forever, args=(0.05,), daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{elsewhere.server_port}/")
            assert page.evaluate(ATTEMPTS, shop.url) == ["opaque", "blocked", "blocked"]
            assert not page.frames[1].url.startswith(shop.url)
            with page.expect_response(f"{shop.url}/v1/queues:pause") as posted:
                page.get_by_role("button").click()
            assert posted.value.json()["error"]["reason"] == "CROSS_SITE"
        finally:
            elsewhere.shutdown()
    assert [row.queue for row in shop.queue.queues.list() if row.paused] == []
