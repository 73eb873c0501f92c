// Live events. The page is drawn a few times a second, however fast they come.

import { h, morph } from "../dom.js";
import { count, plural, preciseClock, word } from "../format.js";
import { Feed, KEPT } from "../parts/feed.js";
import { chosen, filters } from "../ui/filters.js";
import { badge, banner, button, empty, heading, jobLink, queueLink } from "../ui/parts.js";

const TYPES = [
  "enqueued",
  "scheduled",
  "ready",
  "started",
  "progress",
  "completed",
  "retrying",
  "dead",
  "cancelled",
  "released",
  "replayed",
  "moved",
  "deleted",
];
const FILTERS = [
  { name: "queue", label: "Queue" },
  { name: "type", label: "Event", choices: TYPES },
];
const TITLES = ["Time", "Event", "Task", "Queue", "Job", "Detail"];
const DRAW_EVERY_MS = 250;
const FLOOD_EVERY_MS = 1000;

function row(item) {
  if (item.notice)
    return h("tr.gap", { key: item.serial }, h("td", { colspan: TITLES.length }, `Gap: ${item.message}`));
  const detail =
    item.progress === undefined ? item.attempt > 0 && `retry ${item.attempt}` : `${Math.round(item.progress)}%`;
  return h(
    "tr",
    { key: item.serial },
    h("td", h("time.id", { datetime: item.at }, preciseClock(item.at))),
    h("td", badge(word(item.type))),
    h("td", item.taskName),
    h("td", queueLink(item.queue)),
    h("td", jobLink(item.jobId)),
    h("td.soft", detail),
  );
}

const listing = (items) =>
  h(
    "div.scroller",
    h(
      "table.events",
      h(
        "thead",
        h(
          "tr",
          TITLES.map((title) => h("th", { scope: "col" }, title)),
        ),
      ),
      h("tbody", items.map(row)),
    ),
  );

export function events({ query, signal }) {
  const feed = new Feed();
  const [notices, header, body] = [h("div.stack"), h("header"), h("div")];
  let frozenAt = null;
  let drawn = -1;
  let drawnAt = 0;

  function toggle() {
    frozenAt = frozenAt === null ? feed.total : null;
    draw();
  }

  function draw() {
    const frozen = frozenAt !== null;
    const about = frozen
      ? `${plural(feed.total - frozenAt, "event")} since the list was frozen`
      : `${plural(feed.total, "event")} seen, ${count(Math.round(feed.rate()))} a second. The newest ${KEPT} are listed.`;
    const freeze = button(frozen ? "Follow" : "Freeze", toggle, { kind: "small", key: "freeze" });
    morph(header, [h("div.titles", h("h2", "Events", badge(feed.state)), h("p", about)), h("div.controls", freeze)]);
    morph(notices, [
      feed.problem && banner("bad", feed.problem),
      feed.gaps > 0 &&
        banner(
          "warn",
          `Some events were missed: the stream has had ${plural(feed.gaps, "gap")} since this page opened.`,
        ),
    ]);
    const arrived = feed.total + feed.gaps - drawn;
    // Nobody can read a list that is replaced whole several times a second, and drawing it is most of the work.
    if (frozen || arrived === 0 || (arrived >= KEPT && performance.now() - drawnAt < FLOOD_EVERY_MS)) return;
    [drawn, drawnAt] = [feed.total + feed.gaps, performance.now()];
    morph(
      body,
      drawn
        ? listing(feed.newest)
        : empty("Waiting for events", "Each job's transitions appear here as they happen.", "events"),
    );
  }

  feed.follow(chosen(FILTERS, query), signal);
  const timer = setInterval(() => document.hidden || draw(), DRAW_EVERY_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  draw();
  return [
    heading("Live events", "Every transition of every job, as it happens."),
    filters("events", FILTERS, query),
    notices,
    h("section.card", { "aria-label": "Events" }, header, body),
  ];
}
