import { get } from "../api.js";
import { h } from "../dom.js";
import { count, instant } from "../format.js";
import { live } from "../live.js";
import { chosen, filters } from "../ui/filters.js";
import { card, clipped, empty, heading, jobLink, nothing, twoLines } from "../ui/parts.js";
import { pager, table } from "../ui/table.js";

const FILTERS = [
  { name: "kind", label: "Change", hint: "Such as pause" },
  { name: "target", label: "Target", hint: "Such as queue:mail" },
  { name: "job", label: "Job id" },
  { name: "tokenId", label: "Token id" },
];

const jobsOf = ({ jobs }) =>
  jobs.length
    ? h("span.named", jobLink(jobs[0]), jobs.length > 1 && h("span.soft", `and ${count(jobs.length - 1)} more`))
    : nothing();

const COLUMNS = [
  { title: "When", cell: (entry) => h("time.soft", { datetime: entry.at }, instant(entry.at)) },
  { title: "Who", cell: (entry) => twoLines(entry.actor, entry.tokenId ? `token ${entry.tokenId}` : "through Redis") },
  { title: "Change", cell: (entry) => h("strong", entry.kind) },
  { title: "Target", kind: "wide", cell: (entry) => clipped(entry.target) },
  { title: "Jobs", cell: jobsOf },
];

export function audit({ query, signal }) {
  const load = () => get("v1/audit", { ...chosen(FILTERS, query), pageToken: query.page }, signal);
  const render = ({ entries, nextPageToken }) =>
    card(
      {},
      entries.length
        ? table(COLUMNS, entries, (entry) => entry.id)
        : empty("No entries", "Changes are recorded as they are made.", "audit"),
      pager("audit", query, nextPageToken),
    );
  return [
    heading("Audit trail", "Who changed what, newest first."),
    filters("audit", FILTERS, query),
    live(signal, load, render, { every: 5000 }),
  ];
}
