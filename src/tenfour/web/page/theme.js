// Light or dark: the system's choice until the person makes their own.

import { keep, recall } from "./memory.js";

export function applyTheme() {
  const chosen = new URLSearchParams(location.search).get("theme") ?? recall("theme");
  if (chosen === "light" || chosen === "dark") document.documentElement.style.colorScheme = chosen;
}

export function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  keep("theme", (style.colorScheme = isDark ? "light" : "dark"));
}
