// A form whose values live in the address.

import { h } from "../dom.js";
import { refresh } from "../live.js";
import { go, href } from "../router.js";

/** The part of `query` that these fields set. */
export const chosen = (fields, query) =>
  Object.fromEntries(fields.filter(({ name }) => query[name]).map(({ name }) => [name, query[name]]));

function control({ name, label, hint, choices }, value) {
  const shared = { name, "data-place": name };
  const input = choices
    ? h(
        "select",
        { ...shared, onchange: (event) => event.target.form.requestSubmit() },
        h("option", { value: "" }, "Any"),
        choices.map((choice) => h("option", { selected: choice === value }, choice)),
      )
    : h("input", { ...shared, value, placeholder: hint ?? "Any", autocomplete: "off", spellcheck: "false" });
  return h("label.field", h("span", label), input);
}

/** A field is `{name, label, hint, choices}`. One that is named `id` goes straight to that thing's page. */
export function filters(path, fields, query) {
  const kept = { ...query, page: null };
  function onsubmit(event) {
    event.preventDefault();
    const { id, ...values } = Object.fromEntries(
      [...new FormData(event.target)].map(([name, text]) => [name, text.trim()]),
    );
    if (id) go([path, id]);
    else if (href(path, { ...kept, ...values }) === location.hash) refresh();
    else go(path, { ...kept, ...values });
  }
  const cleared = { ...kept, ...Object.fromEntries(fields.map(({ name }) => [name, null])) };
  return h(
    "form.filters",
    { role: "search", onsubmit },
    fields.map((field) => control(field, query[field.name])),
    h("button.button", { "data-place": "search" }, "Search"),
    fields.some(({ name }) => query[name]) && h("a.button.quiet", { href: href(path, cleared) }, "Clear"),
  );
}
