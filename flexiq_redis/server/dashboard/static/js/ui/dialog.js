// Making a change, with or without asking first. `run` does it, and returns what to tell the reader.

import { h, morph } from "../dom.js";
import { refresh } from "../live.js";
import { banner, button } from "./parts.js";
import { toast } from "./toast.js";

export async function act(run) {
  try {
    toast(await run());
  } catch (error) {
    toast(error.message, "bad");
  }
  refresh();
}

function control({ name, label, value, hint, required, fixed, choices, lines }) {
  const shared = { name, required, readonly: fixed, placeholder: hint, autocomplete: "off", spellcheck: "false" };
  let input = h("input", { ...shared, value });
  if (lines) input = h("textarea", { ...shared, rows: lines }, value);
  if (choices) {
    input = h(
      "select",
      { name, required },
      !required && h("option", { value: "" }, "Not set"),
      choices.map((choice) => h("option", { selected: choice === value }, choice)),
    );
  }
  return h("label.field", { class: lines && "whole" }, h("span", label), input);
}

/** Opens a dialog, which stays open with the reason if `run(values, report)` fails. `report` shows progress. */
export function ask({ title, text, fields = [], verb, danger, run }) {
  const status = h("div");
  const submit = h("button.button", { class: danger ? "danger solid" : "primary" }, verb);
  const close = button("Close", () => dialog.close());

  async function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries([...new FormData(event.target)].map(([name, value]) => [name, value.trim()]));
    submit.disabled = true;
    try {
      toast(await run(values, (progress) => morph(status, banner("busy", progress))));
      dialog.close();
    } catch (error) {
      if (dialog.open) morph(status, banner("bad", error.message));
      else toast(error.message, "bad");
    }
    submit.disabled = false;
    refresh();
  }

  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h(
      "form",
      { onsubmit },
      h("h2", title),
      text && h("p", text),
      fields.length > 0 && h("div.fields", fields.map(control)),
      status,
      h("div.controls", close, submit),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  (dialog.querySelector(".field > :is(input, select, textarea):not([readonly])") ?? close).focus();
}
