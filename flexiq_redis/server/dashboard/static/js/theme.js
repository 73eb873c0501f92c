// Light or dark: the system's, until the reader picks the other.

const KEY = "flexiq-theme";
const root = document.documentElement;
const systemTheme = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

export function applyTheme() {
  root.dataset.theme = localStorage.getItem(KEY) ?? "system";
}

export function toggleTheme() {
  const next = (localStorage.getItem(KEY) ?? systemTheme()) === "dark" ? "light" : "dark";
  if (next === systemTheme()) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, next);
  applyTheme();
}
