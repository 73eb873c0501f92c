// One job: its arguments, result, attempts and options.

import { get } from "../api.js";
import { h } from "../dom.js";
import { between, duration, instant, jobState } from "../format.js";
import { live } from "../live.js";
import { jobButtons } from "../parts/job-actions.js";
import { progressOf } from "../parts/job-list.js";
import { go, href } from "../router.js";
import { badge, banner, card, crumb, facts, heading, jobLink, queueLink, toneOf, twoLines, when } from "../ui/parts.js";
import { callBlock, jsonBlock, sealedNote, textBlock } from "../ui/value.js";

/** Arguments and results can be megabytes, so they are read again only when the status changes. */
function loader(id, signal) {
  const read = async (params) => (await get(`v1/jobs/${encodeURIComponent(id)}`, params, signal)).job;
  let bodies;
  return async () => {
    const job = bodies && (await read());
    if (job && job.createdAt === bodies.createdAt && job.status === bodies.status) return { job, bodies };
    bodies = await read({ payload: true, result: true });
    return { job: bodies, bodies };
  };
}

function life(job, state) {
  const ended = Boolean(job.completedAt);
  const started = job.startedAt && (ended || state === "running");
  const stage = (name, at, note, tone) =>
    h("li", { class: tone ?? "ahead" }, twoLines(h("strong", name), at ? [when(at), note && ` · ${note}`] : note));
  const waited =
    started && job.startedAt >= job.scheduledAt && `waited ${duration(between(job.scheduledAt, job.startedAt))}`;
  const ran = started && `ran ${duration(between(job.startedAt, job.completedAt))}`;
  return h(
    "ol.life.card",
    { "aria-label": "Life of the job" },
    stage("Created", job.createdAt, null, "accent"),
    stage(job.retryCount ? "Retry due" : "Due", job.scheduledAt, null, between(job.scheduledAt) >= 0 ? "accent" : null),
    started ? stage("Started", job.startedAt, waited, "busy") : stage("Started", null, ended ? "never" : "not yet"),
    ended
      ? stage(state[0].toUpperCase() + state.slice(1), job.completedAt, ran, toneOf(state))
      : stage("Ended", null, "not yet"),
  );
}

function attempts(history) {
  const attempt = (failure, index) =>
    h(
      "details.attempt",
      { key: index, open: index === history.length - 1 },
      h(
        "summary",
        h("strong", `Attempt ${failure.attempt + 1}`),
        h("span.error-text", failure.error.slice(0, 300)),
        h("span.soft", when(failure.at)),
      ),
      textBlock(failure.traceback ?? failure.error),
      failure.worker && h("p.note", `On worker ${failure.worker}`),
    );
  return card({ title: "Failed attempts", about: "The newest first." }, history.map(attempt).reverse());
}

const details = (job) =>
  facts([
    ["Queue", queueLink(job.queue)],
    ["Task", h("a", { href: href("jobs", { task: job.taskName }) }, job.taskName)],
    ["Priority", job.priority],
    ["Retries", `${job.retryCount} of ${job.maxRetries}`],
    ["Timeout", duration(job.timeout)],
    ["Worker", job.worker && h("a", { href: href("jobs", { worker: job.worker }) }, job.worker)],
    ["Created", instant(job.createdAt)],
    ["Ended", job.completedAt && instant(job.completedAt)],
    ["Expires", job.expiresAt && instant(job.expiresAt)],
    ["Result kept for", duration(job.resultTtl)],
    ["Replays", job.replayCount],
    ["Leases lost", job.lostCount],
    ["Cancelled by", job.cause && jobLink(job.cause)],
    ["Unique key", job.uniqueKey],
    ["Concurrency key", job.concurrencyKey],
    ["Batch key", job.batchKey],
    ["Notes", job.notes],
    ["Metadata", job.metadata],
    ...Object.entries(job.headers ?? {}).map(([name, value]) => [`Header ${name}`, value]),
  ]);

function render({ job, bodies }) {
  const state = jobState(job);
  const after = (verb) => verb === "Delete" && go("jobs");
  return [
    heading([job.taskName, badge(state)], h("span.id.whole", job.id), jobButtons([job], { after })),
    job.error && state !== "complete" && banner(state === "dead" ? "bad" : "warn", job.error.slice(0, 2000)),
    job.served === false &&
      !job.completedAt &&
      banner("warn", "No running worker knows this task and serves this queue."),
    job.cancelRequested && state === "running" && banner("warn", "The task has been asked to stop."),
    life(job, state),
    h(
      "div.columns.uneven",
      h(
        "div.stack",
        job.progress !== undefined &&
          state !== "complete" &&
          card({ title: "Progress" }, h("div.padded", progressOf(job))),
        card({ title: "Arguments" }, callBlock(bodies)),
        state === "complete" &&
          card({ title: "Result" }, "returnValue" in bodies ? jsonBlock(bodies.returnValue) : sealedNote()),
        job.history && attempts(job.history),
      ),
      card({ title: "Details" }, details(job)),
    ),
  ];
}

export const job = ({ id, signal }) => [
  crumb("Jobs", href("jobs")),
  live(signal, loader(id, signal), render, { every: 1000 }),
];
