// Overrides, the quota, batch thresholds and retention.

import { del, get, put } from "../api.js";
import { h } from "../dom.js";
import { live } from "../live.js";
import { BATCH, QUEUE_OVERRIDE, QUEUE_RETENTION, QUOTA, RETENTION, TASK_OVERRIDE } from "../parts/settings.js";
import { mayChange } from "../session.js";
import { ask } from "../ui/dialog.js";
import { button, card, facts, heading } from "../ui/parts.js";
import { table } from "../ui/table.js";

const namesOf = (kind, row) => Object.fromEntries(kind.names.map(({ name }) => [name, row[name]]));
const nameOf = (kind, row) => Object.values(namesOf(kind, row)).filter(Boolean).join(" / ");
const titleOf = (kind, row) => [kind.noun, row && nameOf(kind, row)].filter(Boolean).join(" ");
const shown = (field, row) => row[field.name] !== undefined && String((field.show ?? String)(row[field.name]));

function edit(kind, row) {
  const valueOf = (field) => (row?.[field.name] === undefined ? "" : (field.edit ?? String)(row[field.name]));
  ask({
    title: `${row ? "Edit" : "Add"} ${titleOf(kind, row)}`,
    text: [row ? "An empty field is not set. " : "Fill in only what you want to set. ", kind.warning],
    verb: "Save",
    fields: [
      ...kind.names.map((field) => ({ ...field, value: row?.[field.name], fixed: Boolean(row) })),
      ...kind.fields.map((field) => ({ ...field, value: valueOf(field) })),
    ],
    async run(values) {
      for (const { name, read } of kind.fields) if (read && values[name]) values[name] = read(values[name]);
      // Adding to a name that has a setting already must not lift the parts that the form did not show.
      await put(kind.path, { ...values, merge: !row && kind.merges ? true : undefined });
      return `Saved the ${titleOf(kind, values)}.`;
    },
  });
}

const lift = (kind, row) =>
  ask({
    title: `Lift the ${titleOf(kind, row)}`,
    text: ["What the code or the defaults say applies again, at once. ", kind.warning],
    verb: "Lift",
    danger: true,
    async run() {
      await (kind.liftByPut ? put : del)(kind.path, namesOf(kind, row));
      return `Lifted the ${titleOf(kind, row)}.`;
    },
  });

const rowButton = (text, change, kind, row) =>
  button(text, () => change(kind, row), { kind: "small", label: `${text} ${titleOf(kind, row)}` });

function single(title, about, kind, row) {
  const pairs = kind.fields.map((field) => [field.label, shown(field, row) || h("span.faint", "not set")]);
  return card({ title, about, controls: mayChange() && rowButton("Edit", edit, kind, row) }, facts(pairs));
}

function several(title, about, kind, rows) {
  const chips = (row) =>
    h(
      "span.chips",
      kind.fields.map((field) => shown(field, row) && h("span", `${field.label} `, h("b", shown(field, row)))),
    );
  return card(
    { title, about, controls: mayChange() && rowButton("Add", edit, kind) },
    rows.length === 0
      ? h("p.note", "None is set.")
      : table(
          [
            {
              title: kind.names.map(({ label }) => label).join(" / "),
              kind: "name",
              cell: (row) => h("strong", nameOf(kind, row)),
            },
            { title: "Limits", kind: "wide", cell: chips },
            mayChange() && {
              kind: "actions",
              cell: (row) => [rowButton("Edit", edit, kind, row), rowButton("Lift", lift, kind, row)],
            },
          ],
          rows,
          (row) => nameOf(kind, row),
        ),
  );
}

const render = ([overrides, { quota }, { batches }, { retentions }]) => [
  h(
    "div.columns",
    single("Quota", "For the namespace as a whole.", QUOTA, quota),
    single(
      "Retention",
      "For each queue that has none of its own.",
      RETENTION,
      retentions.find((row) => !row.queue),
    ),
  ),
  several("Queue overrides", "They apply at once, to waiting jobs too.", QUEUE_OVERRIDE, overrides.queues),
  several(
    "Task overrides",
    "They beat the options of the task and of the enqueue.",
    TASK_OVERRIDE,
    overrides.tasks.map((row) => ({ ...row, task: row.taskName })),
  ),
  several("Batch thresholds", "A batch is released when it reaches any one.", BATCH, batches),
  several(
    "Queue retention",
    "What is in force for each queue that has its own.",
    QUEUE_RETENTION,
    retentions.filter((row) => row.queue),
  ),
];

export function limits({ signal }) {
  const load = () =>
    Promise.all(["overrides", "quota", "batches", "retention"].map((path) => get(`v1/${path}`, {}, signal)));
  return [
    heading("Limits", "Changes reach running workers without a restart."),
    live(signal, load, render, { every: 5000 }),
  ];
}
