// What an operator can do to jobs, and in which states.

import { post } from "../api.js";
import { count, jobState, plural } from "../format.js";
import { OWNERS, mayChange } from "../session.js";
import { act, ask } from "../ui/dialog.js";
import { button } from "../ui/parts.js";

const WAITING = ["pending", "ready", "scheduled", "blocked", "aggregating", "throttled", "retrying"];

const ACTIONS = [
  { verb: "Replay", done: "Replayed", path: "dlq:replay", states: ["dead"], primary: true },
  { verb: "Run now", done: "Made ready", path: "jobs:run", states: ["scheduled", "retrying"], primary: true },
  {
    verb: "Reschedule",
    done: "Rescheduled",
    path: "jobs:reschedule",
    states: WAITING,
    fields: [{ name: "delay", label: "Due in", hint: "90s, 5m, 1h30m", required: true }],
  },
  {
    verb: "Move",
    done: "Moved",
    path: "jobs:move",
    states: [...WAITING, "dead"],
    fields: [{ name: "to", label: "To queue", required: true }],
  },
  {
    verb: "Bury",
    done: "Buried",
    path: "jobs:bury",
    states: WAITING,
    text: "A buried job is a dead letter, which can be replayed. Jobs that depend on it are cancelled.",
  },
  {
    verb: "Cancel",
    done: "Cancelled",
    path: "jobs:cancel",
    states: [...WAITING, "running"],
    danger: true,
    scopes: OWNERS,
    suits: (job) => !job.cancelRequested,
    text: "A waiting job never runs, and a running one is asked to stop. Jobs that depend on it are cancelled too.",
  },
  {
    verb: "Force stop",
    done: "Stopping",
    path: "jobs:cancel",
    states: ["running"],
    danger: true,
    params: { force: true },
    scopes: OWNERS,
    suits: (job) => job.cancelRequested,
    text: "The task is interrupted wherever it is, as it would be by a timeout.",
  },
  {
    verb: "Delete",
    done: "Deleted",
    path: "jobs:delete",
    states: [...WAITING, "complete", "dead", "cancelled"],
    danger: true,
    text: "Its arguments, result and history go too. This cannot be undone.",
  },
];

const applies = (action, job) =>
  action.states.includes(jobState(job)) &&
  (action.suits?.(job) ?? true) &&
  mayChange(action.scopes, { queue: job.queue, task: job.taskName });

export const canChange = (job) => ACTIONS.some((action) => applies(action, job));

async function apply(action, jobs, values) {
  // A dead letter that somebody has replayed meanwhile is not the one that the reader chose to delete.
  const deadOnly = action.verb === "Delete" && jobs.every((job) => jobState(job) === "dead");
  const params = { ids: jobs.map((job) => job.id), ...action.params, ...values };
  const { outcomes } = await post(`v1/${deadOnly ? "dlq:delete" : action.path}`, params);
  const refused = outcomes.filter((outcome) => outcome.error);
  if (refused.length) {
    const share = jobs.length > 1 ? `${count(refused.length)} of ${plural(jobs.length, "job")} refused: ` : "";
    throw new Error(share + refused[0].error.message);
  }
  const asked = action.verb === "Cancel" && jobs.some((job) => jobState(job) === "running");
  return asked ? `Asked ${plural(jobs.length, "job")} to stop.` : `${action.done} ${plural(jobs.length, "job")}.`;
}

/** A button for each action that suits any of the jobs. It acts on those that it suits, then calls `after(verb)`. */
export function jobButtons(jobs, { after, small } = {}) {
  return ACTIONS.map((action) => {
    const suited = jobs.filter((job) => applies(action, job));
    const run = async (values) => {
      const said = await apply(action, suited, values);
      after?.(action.verb);
      return said;
    };
    const what = suited.length === 1 ? `job ${suited[0].id}` : plural(suited.length, "job");
    const start = () =>
      action.text || action.fields ? ask({ ...action, title: `${action.verb} ${what}`, run }) : act(run);
    const kind = [small && "small", action.danger && "danger", action.primary && "primary"].filter(Boolean).join(" ");
    return suited.length > 0 && button(action.verb, start, { kind });
  });
}
