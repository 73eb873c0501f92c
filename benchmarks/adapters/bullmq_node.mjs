// BullMQ on Node: the adapter and driver.py's orders in one file.
import { openSync, writeSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const { Queue, QueueEvents, Worker } = createRequire(import.meta.url)("../.envs/bullmq-node/node_modules/bullmq");
const { concurrency, removeOnComplete, traced, stamp_flush_ms } = JSON.parse(process.env.BENCH_SETTINGS);
const url = new URL(process.env.BENCH_URL);
const connection = { host: url.hostname, port: Number(url.port) };
const BATCH = 1000;
const UNRUN = 100_000;
// In ms. Node runs tasks on one thread, so where ours blocks a thread, this waits as long.
const WAITS = { io: 10, wait10: 10, wait20: 20, block2: 2 };

// hrtime is CLOCK_MONOTONIC, as is Python's time.monotonic().
const now = () => Number(process.hrtime.bigint()) / 1e9;
const together = (callers, call) => Promise.all(Array.from({ length: callers }, (_, caller) => call(caller)));
const hex8 = () => ((Math.random() * 2 ** 32) >>> 0).toString(16).padStart(8, "0");
const traceparent = () => `00-${hex8()}${hex8()}${hex8()}${hex8()}-${hex8()}${hex8()}-01`;

function work() {
  // Node has no mmap, so stamps gather in memory and the changed stretch is written out now and then.
  const file = openSync(process.env.BENCH_STAMPS, "r+");
  const times = new Float64Array(1 << 25);
  let [low, high] = [Infinity, -1];
  const flush = () => {
    writeSync(file, times, low * 8, (high - low + 1) * 8, low * 8);
    [low, high] = [Infinity, -1];
  };
  const run = async ({ name, data: [slot] }) => {
    if (WAITS[name]) await sleep(WAITS[name]);
    times[slot] = now();
    if (high < 0) setTimeout(flush, stamp_flush_ms);
    [low, high] = [Math.min(low, slot), Math.max(high, slot)];
    return name === "echo" ? slot : undefined;
  };
  new Worker("bench", run, { connection, concurrency });
}

async function produce() {
  const queue = new Queue("bench", { connection, defaultJobOptions: { removeOnComplete } });
  let events;

  async function repeat(step, jobsAStep, seconds, callers) {
    const start = now();
    let count = 0;
    await together(callers, async () => {
      while (now() < start + seconds) {
        await step();
        count += jobsAStep;
      }
    });
    return [count, now() - start];
  }

  const orders = {
    async fill({ tasks, first, count, padding = 0, batch = BATCH }) {
      const extra = padding ? ["x".repeat(padding)] : [];
      const job = (slot) => ({
        name: tasks[slot % tasks.length],
        data: [slot, ...extra],
        opts: traced ? { telemetry: { metadata: traceparent() } } : undefined,
      });
      for (let start = first; start < first + count; start += batch) {
        const length = Math.min(batch, first + count - start);
        await queue.addBulk(Array.from({ length }, (_, index) => job(start + index)));
      }
      return null;
    },
    enqueue_bulk: ({ task, seconds }) =>
      repeat(() => orders.fill({ tasks: [task], first: UNRUN, count: BATCH }), BATCH, seconds, 1),
    enqueue_singly: ({ task, seconds }) => repeat(() => queue.add(task, [UNRUN]), 1, seconds, 1),
    enqueue_concurrently: ({ task, seconds, callers }) => repeat(() => queue.add(task, [UNRUN]), 1, seconds, callers),
    async pace({ task, first, count, rate, callers, wait }) {
      if (wait && !events) {
        events = new QueueEvents("bench", { connection, lastEventId: "0" }).setMaxListeners(0);
        queue.setMaxListeners(0);
        await events.waitUntilReady();
      }
      const start = now() + 0.01;
      const sent = Array.from({ length: count }, (_, index) => start + index / rate);
      const done = new Array(count);
      await together(callers, async (caller) => {
        for (let index = caller; index < count; index += callers) {
          const early = sent[index] - now();
          if (early > 0) {
            await sleep(early * 1000);
            sent[index] = now();
          }
          const job = await queue.add(task, [first + index], wait ? { removeOnComplete: false } : {});
          if (wait && (await job.waitUntilFinished(events)) !== first + index) throw new Error("wrong result");
          done[index] = now();
        }
      });
      return [sent, done];
    },
  };

  for await (const line of createInterface({ input: process.stdin })) {
    const order = JSON.parse(line);
    console.log(JSON.stringify(await orders[order.order](order)));
  }
  process.exit();
}

await { work, produce }[process.argv[2]]();
