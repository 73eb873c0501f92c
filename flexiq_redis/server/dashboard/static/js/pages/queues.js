import { ApiError, get } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { live } from "../live.js";
import { activityCharts, activityLoader, windowPicker } from "../parts/activity.js";
import { pauseButton, queuesCard, tasksCard, tiles, unservedBanner } from "../parts/counts.js";
import { href } from "../router.js";
import { badge, card, crumb, heading } from "../ui/parts.js";
import { table } from "../ui/table.js";

export function queues({ signal }) {
  const load = () => Promise.all([get("v1/queues", {}, signal), get("v1/stats:byTask", {}, signal)]);
  return [
    heading("Queues", "Pausing stops jobs from starting. Those that are running finish."),
    live(signal, load, ([found, { tasks }]) => [
      unservedBanner(found.queues),
      queuesCard(found.queues),
      tasksCard(tasks, { withQueue: true }),
    ]),
  ];
}

const keysCard = (keys) =>
  keys.length > 0 &&
  card(
    { title: "Concurrency keys", about: "Those with the most pending jobs." },
    table(
      [
        { title: "Key", cell: (row) => h("span.id", row.key) },
        { title: "Pending", kind: "number", cell: (row) => count(row.pending) },
        { title: "Running", kind: "number", cell: (row) => count(row.running) },
        { title: "Retrying", kind: "number", cell: (row) => count(row.failed) },
      ],
      keys,
      (row) => row.key,
    ),
  );

export function queue({ id: name, query, signal }) {
  const loadActivity = activityLoader(query, name, signal);

  async function load() {
    const read = (path, more) => get(path, { queue: name, ...more }, signal);
    const [found, { tasks }, { keys }, activity] = await Promise.all([
      read("v1/queues"),
      read("v1/stats:byTask"),
      read("v1/stats:byKey", { limit: 10 }),
      loadActivity(),
    ]);
    if (!found.queues.length) throw new ApiError(`There is no queue named ${name}.`, 404);
    return { row: found.queues[0], tasks, keys, activity };
  }

  const render = ({ row, tasks, keys, activity }) => [
    heading(
      [name, row.paused && badge("paused")],
      null,
      windowPicker(["queues", name], query),
      h("a.button", { href: href("events", { queue: name }) }, "Live events"),
      pauseButton("queue", name, row.paused, null),
    ),
    unservedBanner([row]),
    tiles([row], name),
    activityCharts(activity),
    tasksCard(tasks, { withQueue: false }),
    keysCard(keys),
  ];
  return [crumb("Queues", href("queues")), live(signal, load, render)];
}
