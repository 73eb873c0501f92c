// What surrounds every page: the menu, and who is logged in.

import { h } from "./dom.js";
import { href } from "./router.js";
import { SECTIONS, isOpen } from "./sections.js";
import { session } from "./session.js";
import { toggleTheme } from "./theme.js";
import { icon } from "./ui/icons.js";
import { badge, logo } from "./ui/parts.js";

const iconButton = (label, name, onclick) =>
  h("button.button.quiet.square", { type: "button", title: label, "aria-label": label, onclick }, icon(name));

export function shell(onLogOut) {
  const main = h("main.page", { tabindex: -1 });
  const links = SECTIONS.filter(isOpen).map((section) =>
    h("a", { href: href(section.path), "data-section": section.path }, icon(section.icon), section.title),
  );
  return h(
    "div.shell",
    h("button.button.skip", { type: "button", onclick: () => main.focus() }, "Skip to the page"),
    h(
      "header.sidebar",
      h("a.brand", { href: href("") }, logo(), h("span", h("strong", "flexiq-redis"), h("small", session.namespace))),
      h("nav", { "aria-label": "Pages" }, links),
      h(
        "div.account",
        h(
          "span.who",
          h("strong", session.name),
          session.readOnly
            ? badge("read-only server", "warn")
            : h("small", { title: session.scopes.join("\n") }, session.scopes.join(", ")),
        ),
        iconButton("Switch between light and dark", "theme", toggleTheme),
        iconButton("Log out", "exit", onLogOut),
      ),
    ),
    main,
  );
}

export function markCurrent(root, path) {
  for (const link of root.querySelectorAll("[data-section]")) {
    link.ariaCurrent = link.dataset.section === path ? "page" : null;
    // On a narrow screen the menu scrolls sideways.
    if (link.ariaCurrent) link.scrollIntoView({ block: "nearest", inline: "center" });
  }
}
