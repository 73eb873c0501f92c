import { h } from "../dom.js";
import { href } from "../router.js";

/** A column is `{title, cell(row), kind, head}`; `kind` is number, wide or actions. Falsy ones are left out. */
export function table(columns, rows, key) {
  const shown = columns.filter(Boolean);
  const head = ({ title, kind, head: custom }) =>
    h("th", { scope: "col", class: kind }, custom ?? (kind === "actions" ? h("span.unseen", "Actions") : title));
  const line = (row) =>
    h(
      "tr",
      { key: key(row) },
      shown.map(({ cell, kind }) => h("td", { class: kind }, cell(row))),
    );
  return h("div.scroller", h("table", h("thead", h("tr", shown.map(head))), h("tbody", rows.map(line))));
}

/** Links through a listing that is paged by token. The browser's Back button goes to the page before. */
export function pager(path, query, nextPageToken) {
  if (!query.page && !nextPageToken) return null;
  return h(
    "nav.pager",
    { "aria-label": "Paging" },
    query.page && h("a.button", { href: href(path, { ...query, page: null }) }, "Newest"),
    nextPageToken && h("a.button", { href: href(path, { ...query, page: nextPageToken }) }, "Older"),
  );
}
