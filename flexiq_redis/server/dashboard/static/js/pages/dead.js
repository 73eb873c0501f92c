// The dead letters, by cause and one by one.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, plural, sum } from "../format.js";
import { live } from "../live.js";
import { changeMatching } from "../parts/bulk.js";
import { jobList } from "../parts/job-list.js";
import { href } from "../router.js";
import { ADMIN, mayChange } from "../session.js";
import { chosen, filters } from "../ui/filters.js";
import { button, card, clipped, empty, heading, queueLink, when } from "../ui/parts.js";
import { table } from "../ui/table.js";

const FILTERS = [
  { name: "queue", label: "Queue" },
  { name: "task", label: "Task" },
  { name: "error", label: "Error contains", hint: "Any text" },
];
const MOST_CAUSES = 20;

/** A cause has # and … for the parts that vary, so its longest fixed part finds its jobs. */
function filterFor({ queue, taskName, error }) {
  const [longest] = error
    .split(/[#…]/)
    .map((part) => part.trim())
    .sort((a, b) => b.length - a.length);
  return { queue, task: taskName, error: longest.slice(0, 200) };
}

function bulkButtons(where, groups) {
  // Only what the reader has been shown: a job that dies from now on is left alone.
  const before = new Date(Math.max(...groups.map((group) => new Date(group.lastAt))) + 1).toISOString();
  const shared = { params: { ...where, before }, noun: "dead letter" };
  const which = Object.keys(where).length ? "matching" : "all";
  const replay = () =>
    changeMatching({
      ...shared,
      path: "v1/dlq:replayMatching",
      verb: "Replay",
      done: "Replayed",
      text: "Each keeps its id and history, and has its retries afresh.",
      fields: [{ name: "spread", label: "Spread over", hint: "All at once, or 10m, 1h" }],
    });
  const purge = () =>
    changeMatching({
      ...shared,
      path: "v1/dlq:purge",
      verb: "Delete",
      done: "Deleted",
      danger: true,
      text: "Their arguments and history go too. This cannot be undone.",
    });
  return [
    button(`Replay ${which}`, replay, { kind: "small primary" }),
    button(`Delete ${which}`, purge, { kind: "small danger" }),
  ];
}

function causes(where, groups) {
  const shown = groups.length > MOST_CAUSES ? `; these are the ${MOST_CAUSES} largest` : "";
  const about = `${plural(
    sum(groups, (group) => group.count),
    "dead letter",
  )} from ${plural(groups.length, "cause")}${shown}`;
  return card(
    { title: "Causes", about, controls: mayChange(ADMIN, where) && bulkButtons(where, groups) },
    table(
      [
        { title: "Jobs", kind: "number", cell: (group) => h("strong", count(group.count)) },
        {
          title: "Error",
          kind: "wide",
          cell: (group) => h("a.error-text", { href: href("dead", filterFor(group)) }, clipped(group.error)),
        },
        { title: "Task", cell: (group) => group.taskName },
        { title: "Queue", cell: (group) => queueLink(group.queue) },
        { title: "First", kind: "number", cell: (group) => h("span.soft", when(group.firstAt)) },
        { title: "Last", kind: "number", cell: (group) => h("span.soft", when(group.lastAt)) },
      ],
      groups.slice(0, MOST_CAUSES),
      (group) => group.exampleId,
    ),
  );
}

export function deadLetters(view) {
  const { query, signal } = view;
  const where = chosen(FILTERS, query);
  return [
    heading("Dead letters", "Jobs that used up their retries, or were rejected or buried."),
    filters("dead", FILTERS, query),
    live(
      signal,
      () => get("v1/dlq:summary", where, signal),
      ({ groups }) => groups.length > 0 && causes(where, groups),
      { every: 10_000 },
    ),
    jobList(view, {
      path: "dead",
      source: "v1/dlq",
      params: where,
      title: "Dead letters",
      whenEmpty: () =>
        Object.keys(where).length
          ? empty("No dead letter matches", "Clear the filters to see them all.")
          : empty("No dead letters", "A job that fails for good is kept here.", "check"),
    }),
  ];
}
