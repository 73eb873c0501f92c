// Addresses live in the fragment, as in #/jobs/ID or #/jobs?queue=mail, so every view has a link.

import { queryString } from "./api.js";

export const href = (parts, query = {}) => `#/${[parts].flat().map(encodeURIComponent).join("/")}${queryString(query)}`;

export function go(parts, query) {
  location.hash = href(parts, query);
}

export function here() {
  const [, path, search] = /^#?\/?([^?]*)(.*)$/s.exec(location.hash);
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    const [section, id] = path.split("/").map(decodeURIComponent);
    return { section, id, query };
  } catch {
    return { section: path, query };
  }
}
