// Jobs counted by state: the tiles, and the tables of queues and of tasks.

import { post } from "../api.js";
import { h } from "../dom.js";
import { count, duration, plural, sum } from "../format.js";
import { href } from "../router.js";
import { ADMIN, mayChange } from "../session.js";
import { legend, sparkline, stackedBar } from "../ui/chart.js";
import { act } from "../ui/dialog.js";
import { badge, banner, button, card, empty, nothing, queueLink, tally } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { timeline } from "./activity.js";

const held = (row) => sum([row.throttled, row.blocked, row.aggregating], Number);

const DEPTH = [
  { name: "Running", tone: "busy", pick: (row) => Number(row.running) },
  { name: "Ready", tone: "accent", pick: (row) => Number(row.ready) },
  { name: "Retrying", tone: "warn", pick: (row) => Number(row.failed) },
  { name: "Scheduled or held", tone: "plain", pick: (row) => Number(row.scheduled) + held(row) },
];
const depthOf = (row) => sum(DEPTH, ({ pick }) => pick(row));

export function tiles(rows, queue) {
  const total = (name) => sum(rows, (row) => row[name]);
  const oldest = Math.max(0, ...rows.map((row) => parseFloat(row.oldestReady ?? 0)));
  const jobs = (status) => href("jobs", { status, queue });
  const tile = (name, tone, value, to, note) =>
    h(
      "a.tile",
      { href: to },
      h("span", h("i.swatch", { class: tone }), name),
      h("strong", count(value)),
      h("small", note),
    );
  return h(
    "div.tiles",
    tile("Ready", "accent", total("ready"), jobs("ready"), oldest ? `oldest ${duration(oldest)}` : "nothing waits"),
    tile("Running", "busy", total("running"), jobs("running"), "held by workers"),
    tile("Scheduled", "plain", total("scheduled"), jobs("scheduled"), `and ${count(sum(rows, held))} held back`),
    tile("Retrying", "warn", total("failed"), jobs("failed"), "waiting for a retry"),
    tile("Dead letters", "bad", total("dead"), href("dead", { queue }), "to replay or delete"),
    tile("Complete", "good", total("completed"), jobs("complete"), "still stored"),
  );
}

export function unservedBanner(rows) {
  const stranded = rows.filter((row) => Number(row.unserved));
  return (
    stranded.length > 0 &&
    banner(
      "warn",
      `No running worker can take ${plural(
        sum(stranded, (row) => row.unserved),
        "job",
      )} in `,
      stranded.slice(0, 10).map((row, index) => [index > 0 && ", ", queueLink(row.queue)]),
      stranded.length > 10 ? " and other queues." : ".",
    )
  );
}

/** `kind` is queue or task. */
export function pauseButton(kind, name, paused, size = "small") {
  const [verb, text, done] = paused ? ["resume", "Resume", "Resumed"] : ["pause", "Pause", "Paused"];
  const change = async () => {
    await post(`v1/${kind}s:${verb}`, { [kind]: name });
    return `${done} ${name}.`;
  };
  const options = { kind: size, label: `${text} ${kind} ${name}`, key: "pause" };
  return mayChange(ADMIN, { [kind]: name }) && button(text, () => act(change), options);
}

function countColumns(rows) {
  const most = Math.max(...rows.map(depthOf));
  const where = (row) => ({ queue: row.queue, task: row.taskName });
  const column = (title, field, status = field) => ({
    title,
    kind: "number",
    cell: (row) => tally(row[field], href("jobs", { status, ...where(row) })),
  });
  const bar = (row) =>
    stackedBar(
      DEPTH.map(({ tone, pick }) => ({ tone, value: pick(row) })),
      most,
    );
  return [
    { title: "Depth", kind: "wide", cell: (row) => h("span.depth", h("span", count(depthOf(row))), bar(row)) },
    column("Ready", "ready"),
    column("Running", "running"),
    column("Retrying", "failed"),
    { title: "Dead", kind: "number", cell: (row) => tally(row.dead, href("dead", where(row)), "bad") },
    { title: "Oldest", kind: "number", cell: (row) => duration(row.oldestReady) ?? nothing() },
  ];
}

const named = (row, name) =>
  h(
    "span.named",
    h("strong", name),
    row.paused && badge("paused"),
    Number(row.unserved) > 0 && badge("no worker", "warn"),
  );

export function queuesCard(rows, activity) {
  if (!rows.length)
    return card({ title: "Queues" }, empty("No queues yet", "A queue appears with its first job.", "queues"));
  const byQueue = Map.groupBy(activity?.rows ?? [], (row) => row.queue);
  // The newest step has only begun, and would draw every line falling.
  const points = ({ queue }) => timeline({ ...activity, rows: byQueue.get(queue) ?? [] }).slice(0, -1);
  const trend = (row) => sparkline(points(row).map((point) => point.finished));
  return card(
    { title: "Queues", controls: legend(DEPTH) },
    table(
      [
        { title: "Queue", cell: (row) => named(row, queueLink(row.queue)) },
        ...countColumns(rows),
        activity && { title: "Throughput", cell: trend },
        { kind: "actions", cell: (row) => pauseButton("queue", row.queue, row.paused) },
      ],
      rows,
      (row) => row.queue,
    ),
  );
}

export function tasksCard(rows, { withQueue }) {
  if (!rows.length)
    return card({ title: "Tasks" }, empty("No stored jobs", "A task is listed while it has jobs.", "jobs"));
  const link = (row) => h("a", { href: href("jobs", { queue: row.queue, task: row.taskName }) }, row.taskName);
  return card(
    { title: "Tasks", about: "A paused task is paused in every queue.", controls: !withQueue && legend(DEPTH) },
    table(
      [
        { title: "Task", cell: (row) => named(row, link(row)) },
        withQueue && { title: "Queue", cell: (row) => queueLink(row.queue) },
        ...countColumns(rows),
        { kind: "actions", cell: (row) => pauseButton("task", row.taskName, row.paused) },
      ],
      rows,
      (row) => `${row.queue} ${row.taskName}`,
    ),
  );
}
