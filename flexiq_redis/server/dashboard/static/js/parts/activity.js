// What queues did lately: the throughput and wait-time charts.

import { get } from "../api.js";
import { h } from "../dom.js";
import { clock, compact, count, duration, sum } from "../format.js";
import { href } from "../router.js";
import { chart, legend } from "../ui/chart.js";
import { card, tabs } from "../ui/parts.js";

const MINUTE = 60_000;
const WINDOWS = [
  { name: "15m", minutes: 15, step: 1, every: 3000 },
  { name: "1h", minutes: 60, step: 1, every: 5000 },
  { name: "6h", minutes: 360, step: 5, every: 30_000 },
  { name: "24h", minutes: 1440, step: 20, every: 60_000 },
];

const windowOf = (query) => WINDOWS.find(({ name }) => name === query.window) ?? WINDOWS[1];

export const windowPicker = (path, query) =>
  tabs(
    "Period",
    WINDOWS.map((each) => ({
      text: each.name,
      to: href(path, { window: each.name }),
      current: each === windowOf(query),
    })),
    "segments",
  );

/** A function that loads the window's rows. A long window is dear, so its answer is used for a while. */
export function activityLoader(query, queue, signal) {
  const period = windowOf(query);
  let kept;
  return async () => {
    if (!kept || Date.now() - kept.at > period.every) {
      const { queues } = await get("v1/throughput", { window: period.name, byMinute: true, queue }, signal);
      kept = { period, rows: queues, at: Date.now() };
    }
    return kept;
  };
}

function mean(rows, field) {
  const attempts = sum(rows, (row) => row.attempts);
  return attempts ? sum(rows, (row) => parseFloat(row[field] ?? 0) * row.attempts) / attempts : undefined;
}

/** A point for each step of the window, oldest first, with the steps in which nothing happened. */
export function timeline({ period, rows, at }) {
  const width = period.step * MINUTE;
  const slot = (time) => Math.floor(new Date(time) / width);
  const last = Math.max(slot(at), rows.length ? slot(rows.at(-1).since) : 0);
  const slots = Map.groupBy(rows, (row) => slot(row.since));
  return Array.from({ length: period.minutes / period.step }, (_, index) => {
    const number = last - period.minutes / period.step + 1 + index;
    const found = slots.get(number) ?? [];
    const totals = ["finished", "completed", "retried", "dead"].map((name) => [name, sum(found, (row) => row[name])]);
    return {
      label: clock(number * width),
      wait: mean(found, "meanWait"),
      run: mean(found, "meanRun"),
      ...Object.fromEntries(totals),
    };
  });
}

const OUTCOMES = [
  { name: "Completed", tone: "good", pick: (point) => point.completed },
  { name: "Retried", tone: "warn", pick: (point) => point.retried },
  { name: "Dead", tone: "bad", pick: (point) => point.dead },
];
const TIMES = [
  { name: "Wait", tone: "accent", pick: (point) => point.wait },
  { name: "Run", tone: "busy", pick: (point) => point.run },
];

export function activityCharts(activity) {
  const { period, rows } = activity;
  const points = timeline(activity);
  const each = period.step === 1 ? "the minute" : `${period.step} minutes`;
  const done = `${count(sum(points, (point) => point.completed))} completed in ${period.name}, by ${each}`;
  const waited = mean(rows, "meanWait");
  const times =
    waited === undefined
      ? `No job ran in ${period.name}`
      : `Mean wait ${duration(waited)}, mean run ${duration(mean(rows, "meanRun"))}`;
  return h(
    "div.columns",
    card(
      { title: "Throughput", about: done, controls: legend(OUTCOMES) },
      chart({ points, series: OUTCOMES, stacked: true, format: count, axis: compact, least: 4, summary: done }),
    ),
    card(
      { title: "Wait time", about: times, controls: legend(TIMES) },
      chart({ points, series: TIMES, format: duration, least: 0.004, summary: times }),
    ),
  );
}
