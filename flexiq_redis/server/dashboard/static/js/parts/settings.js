// The kinds of limit that an operator can set: where each is written, what names one, and its fields.

import { count, exactDuration, parseSize, size } from "../format.js";

const text = (name, label, hint) => ({ name, label, hint });
const number = (name, label) => ({ name, label, show: count });
const span = (name, label) => ({ name, label, hint: "90s, 5m, 7d", show: exactDuration, edit: exactDuration });

const QUEUE = { name: "queue", label: "Queue", required: true };
const RATE = [text("rateLimit", "Rate limit", "50/s, 100/m"), number("burst", "Burst")];
const CONCURRENCY = [number("maxConcurrent", "Most running"), number("maxPerKey", "Most running per key")];
const KEEP = [span("ttl", "Keep ended jobs for"), span("deadTtl", "Keep dead letters for")];

export const QUEUE_OVERRIDE = {
  noun: "queue override",
  path: "v1/overrides/queue",
  merges: true,
  names: [QUEUE],
  fields: [...RATE, ...CONCURRENCY, number("maxPendingPerKey", "Most pending per key")],
};

export const TASK_OVERRIDE = {
  noun: "task override",
  path: "v1/overrides/task",
  merges: true,
  names: [{ name: "task", label: "Task", required: true }],
  fields: [
    ...RATE,
    ...CONCURRENCY,
    number("maxRetries", "Retries"),
    { name: "retryStrategy", label: "Backoff", choices: ["exponential", "linear", "fixed"] },
    span("retryBase", "First backoff"),
    span("retryMax", "Longest backoff"),
    span("timeout", "Timeout"),
    number("priority", "Priority"),
  ],
};

export const QUOTA = {
  noun: "quota",
  path: "v1/quota",
  names: [],
  fields: [
    number("maxPending", "Most pending"),
    text("enqueueRate", "Enqueue rate", "1000/s"),
    number("maxRunning", "Most running"),
    number("maxArchivedRows", "Most ended jobs"),
    number("maxDeadRows", "Most dead letters"),
    { name: "onExcess", label: "On excess", choices: ["reject", "drop"] },
  ],
};

export const BATCH = {
  noun: "batch thresholds",
  path: "v1/batches",
  names: [QUEUE, { name: "key", label: "Batch key", hint: "Every key" }],
  fields: [
    number("maxSize", "Largest batch"),
    span("maxDelay", "Since the first job"),
    span("grace", "Since the last job"),
  ],
};

// Retention has no DELETE: it is lifted by setting none.
export const RETENTION = {
  noun: "retention",
  path: "v1/retention",
  merges: true,
  names: [],
  fields: [
    ...KEEP,
    { name: "budget", label: "Memory budget", hint: "256MiB", show: size, edit: size, read: parseSize },
  ],
  liftByPut: true,
  warning: "It applies to stored jobs too: those that fall outside it are deleted.",
};

export const QUEUE_RETENTION = {
  ...RETENTION,
  noun: "queue retention",
  names: [QUEUE],
  fields: KEEP,
  warning: `What a queue does not set follows the namespace. ${RETENTION.warning}`,
};
