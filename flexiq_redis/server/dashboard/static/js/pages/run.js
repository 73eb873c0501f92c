// One run of a workflow.

import { get, parseJson, post } from "../api.js";
import { h } from "../dom.js";
import { between, duration, instant, preciseClock, word } from "../format.js";
import { live } from "../live.js";
import { runGraph } from "../parts/run-graph.js";
import { href } from "../router.js";
import { OWNERS, mayChange } from "../session.js";
import { ask } from "../ui/dialog.js";
import { badge, banner, button, card, crumb, facts, heading, jobLink, runLink, when } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { jsonBlock, sealedNote } from "../ui/value.js";

const pathOf = (id) => `v1/runs/${encodeURIComponent(id)}`;

function signalData(text) {
  try {
    return text ? parseJson(text) : undefined;
  } catch (error) {
    throw new Error(`The data is not JSON: ${error.message}`);
  }
}

function sendSignal(run) {
  const waits = run.definition.steps.filter((step) => step.kind === "signal");
  const likely = waits.find((step) => step.name === run.step) ?? waits[0];
  ask({
    title: "Send a signal",
    text: "A signal that comes early is kept for the step that waits for it.",
    verb: "Send",
    fields: [
      {
        name: "name",
        label: "Signal",
        required: true,
        value: likely.target,
        choices: [...new Set(waits.map((step) => step.target))],
      },
      { name: "data", label: "Data, as JSON", hint: "None", lines: 4 },
    ],
    async run({ name, data }) {
      await post(`${pathOf(run.id)}/signal`, { name, data: signalData(data) });
      return `Sent ${name}.`;
    },
  });
}

const cancel = ({ id }) =>
  ask({
    title: `Cancel run ${id}`,
    text: "The job or run of its present step is cancelled too. Steps that have ended are not undone.",
    verb: "Cancel the run",
    danger: true,
    run: () => post(`${pathOf(id)}/cancel`).then(() => "Cancelled the run."),
  });

const valueOf = (holder, name, encoded) => (name in holder ? jsonBlock(holder[name]) : holder[encoded] && sealedNote());

const stepOf = (visit) =>
  h(
    "details.attempt",
    { key: visit.name },
    h(
      "summary",
      h("strong", visit.name),
      h("span.soft", visit.next && `${visit.outcome} → ${visit.next}`),
      badge(word(visit.state)),
    ),
    facts([
      ["Started", visit.startedAt ? instant(visit.startedAt) : "not yet"],
      ["Took", visit.completedAt && duration(between(visit.startedAt, visit.completedAt))],
      ["Times out", visit.deadline && !visit.completedAt && when(visit.deadline)],
      ["Attempts", visit.attempts || undefined],
      ["Job", visit.jobId && jobLink(visit.jobId)],
      ["Run", visit.childId && runLink(visit.childId)],
      ["Error", visit.error && h("span.error-text", visit.error)],
    ]),
    valueOf(visit, "output", "encodedOutput"),
  );

const history = (events) =>
  table(
    [
      { title: "Time", cell: ({ at }) => h("time.id", { datetime: at, title: instant(at) }, preciseClock(at)) },
      { title: "Event", cell: (event) => word(event.type).replace("_", " ") },
      { title: "Step", cell: (event) => h("strong", event.step) },
      {
        title: "Detail",
        kind: "wide",
        cell: ({ detail, next, error }) =>
          h("span.clipped.soft", { title: error }, detail, next && ` → ${next}`, error && ` · ${error}`),
      },
      { title: "Job or run", cell: ({ jobId, childId }) => (jobId ? jobLink(jobId) : childId && runLink(childId)) },
    ],
    events.map((event, index) => ({ ...event, index })),
    (event) => event.index,
  );

function render({ run }) {
  const controls = !run.completedAt &&
    mayChange(OWNERS) && [
      run.definition.steps.some((step) => step.kind === "signal") &&
        button("Signal", () => sendSignal(run), { kind: "primary" }),
      button("Cancel", () => cancel(run), { kind: "danger" }),
    ];
  const [input, output] = [valueOf(run, "input", "encodedInput"), valueOf(run, "output", "encodedOutput")];
  return [
    heading([run.workflow, badge(word(run.status))], h("span.id.whole", run.id), controls),
    run.error && banner(word(run.status) === "cancelled" ? "warn" : "bad", run.error),
    run.problem && banner("warn", run.problem),
    h(
      "div.columns.uneven",
      h(
        "div.stack",
        card({ title: "Flow", about: run.definition.description }, runGraph(run)),
        card({ title: "Steps" }, run.steps.map(stepOf)),
      ),
      h(
        "div.stack",
        card(
          { title: "Details" },
          facts([
            ["Version", run.version],
            ["Started", instant(run.createdAt)],
            [run.completedAt ? "Took" : "Going for", duration(between(run.createdAt, run.completedAt))],
            ["Ended at", run.terminal],
            ["Started by run", run.parentId && runLink(run.parentId)],
            ["Signals kept", run.keptSignals.join(", ")],
          ]),
        ),
        input && card({ title: "Input" }, input),
        output && card({ title: "Output" }, output),
      ),
    ),
    card({ title: "History" }, history(run.history)),
  ];
}

export const run = ({ id, signal }) => [
  crumb("Workflows", href("workflows")),
  live(signal, () => get(pathOf(id), { outputs: true }, signal), render),
];
