import { del, get, post } from "../api.js";
import { h } from "../dom.js";
import { count, duration, instant } from "../format.js";
import { live } from "../live.js";
import { go, href } from "../router.js";
import { mayChange } from "../session.js";
import { act, ask } from "../ui/dialog.js";
import {
  badge,
  banner,
  button,
  card,
  crumb,
  empty,
  facts,
  heading,
  nothing,
  queueLink,
  twoLines,
  when,
} from "../ui/parts.js";
import { table } from "../ui/table.js";
import { callBlock } from "../ui/value.js";

const pathOf = (name) => `v1/periodic/${encodeURIComponent(name)}`;

function state({ paused, problem, served }) {
  if (paused) return badge("paused");
  if (problem) return badge("held up", "warn");
  return served ? badge("active") : badge("no worker", "warn");
}

function buttons({ name, paused }, kind) {
  const change = (text, verb, said, key) => {
    const run = () => post(`${pathOf(name)}/${verb}`).then(() => said);
    return button(text, () => act(run), { kind, key, label: `${text}: ${name}` });
  };
  return [
    change("Run now", "trigger", `Enqueued a job for ${name}.`),
    paused
      ? change("Resume", "resume", `Resumed ${name}.`, "pause")
      : change("Pause", "pause", `Paused ${name}.`, "pause"),
  ];
}

const remove = ({ name, app }) =>
  ask({
    title: `Delete schedule ${name}`,
    text: app
      ? `The code of ${app} declares it, so it returns with the next release. Pausing it lasts.`
      : "This cannot be undone.",
    verb: "Delete",
    danger: true,
    async run() {
      await del(pathOf(name));
      go("schedules");
      return `Deleted ${name}.`;
    },
  });

const lastRun = ({ lastRun: at, lastJobId }) =>
  at && lastJobId ? h("a", { href: href(["jobs", lastJobId]) }, when(at)) : when(at);

function listing({ periodicTasks }) {
  if (!periodicTasks.length) {
    const how = [
      "Declare one with ",
      h("code", "@queue.periodic"),
      ", or run ",
      h("code", "flexiq-redis periodic put"),
      ".",
    ];
    return card({}, empty("No schedules", how, "clock"));
  }
  return card(
    {},
    table(
      [
        {
          title: "Schedule",
          cell: (row) => twoLines(h("a.strong", { href: href(["schedules", row.name]) }, row.name), row.taskName),
        },
        { title: "State", cell: state },
        { title: "When", cell: (row) => twoLines(h("code", row.cron), row.timezone) },
        { title: "Queue", cell: (row) => queueLink(row.queue) },
        { title: "Next", kind: "number", cell: (row) => when(row.nextRun) },
        { title: "Last", kind: "number", cell: lastRun },
        { title: "Fired", kind: "number", cell: (row) => (Number(row.fired) ? count(row.fired) : nothing()) },
        mayChange() && { kind: "actions", cell: (row) => buttons(row, "small") },
      ],
      periodicTasks,
      (row) => row.name,
    ),
  );
}

export const schedules = ({ signal }) => [
  heading("Schedules", "Tasks that are enqueued by the clock."),
  live(signal, () => get("v1/periodic", {}, signal), listing),
];

const detail = ({ periodicTask: row }) => [
  heading(
    [row.name, state(row)],
    [h("code", row.cron), ` · ${row.timezone}`],
    mayChange() && [buttons(row), button("Delete", () => remove(row), { kind: "danger" })],
  ),
  row.problem && banner("warn", row.problem),
  h(
    "div.columns.uneven",
    h(
      "div.stack",
      card(
        { title: "Next runs" },
        row.nextRuns?.length ? facts(row.nextRuns.map((at) => [instant(at), when(at)])) : h("p.note", "None is due."),
      ),
      card({ title: "Arguments" }, callBlock(row)),
    ),
    card(
      { title: "Details" },
      facts([
        ["Task", h("a", { href: href("jobs", { task: row.taskName }) }, row.taskName)],
        ["Queue", queueLink(row.queue)],
        ["Last run", lastRun(row)],
        ["Fired", count(row.fired)],
        ["Skipped", count(row.skipped) + (row.skipReason ? `; the last tick because ${row.skipReason}` : "")],
        ["Overlapping runs", row.overlap === "skip" ? "skipped" : "allowed"],
        ["Missed ticks", row.catchUp ? "give one run" : "are dropped"],
        ["Priority", row.priority],
        ["Retries", row.maxRetries],
        ["Timeout", duration(row.timeout)],
        ["Declared by", row.app && (row.edited ? `${row.app}, then edited` : row.app)],
      ]),
    ),
  ),
];

export const schedule = ({ id, signal }) => [
  crumb("Schedules", href("schedules")),
  live(signal, () => get(pathOf(id), {}, signal), detail),
];
