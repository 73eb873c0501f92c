"""Takes the README's picture of the dashboard, with sample data.

python -m tests.dashboard.screenshots            writes docs/images/dashboard.png
python -m tests.dashboard.screenshots DIRECTORY  writes every page there: light, dark and narrow
"""

import sys
import tempfile
from pathlib import Path

from flexiq_redis import Queue
from tests.dashboard import rig, sample
from tests.support.servers import RedisServer
from tests.support.workers import ROOT

PAGES = [
    *("", "queues", "queues/mail", "jobs", "dead", "events", "workflows", "workflows?view=actions"),
    *("schedules", "schedules/renew-plans", "workers", "limits", "audit"),
]
LOOKS = {"light": ("light", 1360, 880), "dark": ("dark", 1360, 880), "narrow": ("light", 390, 800)}


def open_page(browser, url, secret, look):
    scheme, width, height = LOOKS[look]
    context = browser.new_context(color_scheme=scheme, viewport={"width": width, "height": height}, timezone_id="UTC")
    rig.log_in(context, url, secret)
    page = context.new_page()
    page.on("pageerror", print)
    return page


def show(page, url, address):
    page.goto("about:blank")
    page.goto(f"{url}/#/{address}")
    page.wait_for_selector("main h1")
    page.wait_for_selector("[aria-busy]", state="detached")


def every_page(page, url, queue, addresses, directory, look):
    for name, address in addresses.items():
        show(page, url, address)
        if address == "events":
            page.wait_for_selector(".badge.good")
            for number in range(4):
                queue.enqueue("charge_card", [number, 19]).result(timeout=30)
            page.wait_for_selector("tbody tr:nth-child(12)")
        page.screenshot(path=directory / f"{name}-{look}.png")
    page.get_by_label("Log out").click()
    page.wait_for_selector(".login")
    page.screenshot(path=directory / f"login-{look}.png")


def main(directory=None):
    with tempfile.TemporaryDirectory() as temporary, RedisServer() as redis, redis.client("shop") as client:
        logs, queue = Path(temporary), Queue(redis.url, namespace="shop")
        env = rig.environment(redis, "shop", logs)
        secret = queue.tokens.create("operations", ["inspect", "admin"]).secret
        sample.past_hour(queue, client)
        with (
            rig.serving(env, logs / "server") as url,
            rig.working(env, logs / "quick"),
            rig.working(env, logs / "slow", queues={"mail": 2, "webhooks": 1, "images": 1}, concurrency=64),
            rig.chromium() as browser,
        ):
            addresses = {page.replace("/", "-").replace("?view=", "-") or "overview": page for page in PAGES}
            addresses |= sample.present(queue)
            if directory:
                for look in LOOKS:
                    every_page(open_page(browser, url, secret, look), url, queue, addresses, Path(directory), look)
            else:
                page = open_page(browser, url, secret, "light")
                show(page, url, "")
                page.screenshot(path=ROOT / "docs/images/dashboard.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
