// Long text and JSON, such as arguments and tracebacks.

import { h } from "../dom.js";
import { count } from "../format.js";

const MOST_CHARACTERS = 50_000;
const TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.e+-]*|true|false|null)/;

function kindOf(token) {
  if (!token.startsWith('"')) return "literal";
  return token.endsWith(":") ? "name" : "string";
}

const highlighted = (text) =>
  text.split(TOKEN).map((part, index) => (index % 2 ? h("span", { class: kindOf(part) }, part) : part));

function block(text, paint) {
  const whole = text.length <= MOST_CHARACTERS;
  return [
    h("pre.code", { tabindex: 0 }, whole ? paint(text) : text.slice(0, MOST_CHARACTERS)),
    !whole && h("p.note", `These are the first ${count(MOST_CHARACTERS)} of ${count(text.length)} characters.`),
  ];
}

export const textBlock = (text) => block(text, String);
export const jsonBlock = (value) => block(JSON.stringify(value, null, 2), highlighted);

export const sealedNote = () => h("p.note", "This is encrypted, or in a form that the server cannot read.");

export function callBlock({ args, kwargs }) {
  if (!args) return sealedNote();
  const named = Object.keys(kwargs).length > 0;
  if (!args.length && !named) return h("p.note", "The task is called with no arguments.");
  return jsonBlock({ ...(args.length ? { args } : {}), ...(named ? { kwargs } : {}) });
}
