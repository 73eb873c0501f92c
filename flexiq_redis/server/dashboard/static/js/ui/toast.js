import { h } from "../dom.js";
import { icon } from "./icons.js";

export function toast(text, tone = "good") {
  const note = h("p.toast", { class: tone }, icon(tone === "good" ? "check" : "alert"), h("span", text));
  const shelf = document.getElementById("toasts");
  shelf.append(note);
  if (shelf.children.length > 3) shelf.firstChild.remove();
  setTimeout(() => note.remove(), tone === "good" ? 4000 : 12_000);
}
