// A part of a page that keeps itself up to date.

import { h, morph } from "./dom.js";
import { banner, empty } from "./ui/parts.js";

const changes = new EventTarget();

/** Has everything on the page read its data again. */
export const refresh = () => changes.dispatchEvent(new Event("change"));

const PROBLEMS = { 400: "That cannot be shown", 403: "This token cannot see that", 404: "Not found" };

/**
 * Shows `render(await load(), redraw)` until `signal` aborts. It loads again every few seconds, unless the tab is
 * hidden or `hold(region)` is true, and less often if loading is slow. A passing fault leaves the last data in view.
 * `first` is shown until something has loaded.
 */
export function live(signal, load, render, { every = 2000, hold = () => false, first } = {}) {
  const region = h("div.stack", { "aria-busy": "true" }, first ?? h("div.loading", { key: "loading" }, "Loading…"));
  let data, problem, timer, latest;

  function redraw() {
    region.removeAttribute("aria-busy");
    if (data === undefined) {
      const title = PROBLEMS[problem.status] ?? "Something went wrong";
      return morph(
        region,
        h("section.card", { key: "problem", role: "alert" }, empty(title, problem.message, "alert")),
      );
    }
    morph(region, [
      problem && banner("bad", `${problem.message} This is the last data that loaded.`),
      render(data, redraw),
    ]);
  }

  async function update() {
    clearTimeout(timer);
    const turn = (latest = Symbol());
    const started = performance.now();
    const [loaded, failed] = await load().then(
      (value) => [value],
      (error) => [undefined, error],
    );
    if (signal.aborted || turn !== latest) return;
    const refused = failed?.status in PROBLEMS;
    problem = failed;
    if (!failed || refused) data = loaded;
    if (!refused) timer = setTimeout(tick, Math.min(Math.max(every, 5 * (performance.now() - started)), 60_000));
    redraw();
  }

  function tick() {
    if (document.hidden || hold(region)) timer = setTimeout(tick, 500);
    else update();
  }

  // A change may have led away from this page, as deleting its subject does.
  const address = location.hash;
  changes.addEventListener("change", () => location.hash === address && update(), { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  update();
  return region;
}
