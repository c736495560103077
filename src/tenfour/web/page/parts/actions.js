// Doing things: buttons, forms and dialogs that call Tenfour, and say what came of it.

import { holdButtons } from "../clicks.js";
import { h, render } from "../dom.js";
import { refresh } from "../live.js";
import { prose } from "./layout.js";

const TOAST_MS = { good: 4000, warn: 12_000, bad: 12_000 };
const busy = new WeakSet();
let fading;

export function toast(text, tone = "good") {
  const place = document.getElementById("toasts");
  render(place, h(`.toast.${tone}`, prose(text)));
  clearTimeout(fading);
  fading = setTimeout(() => render(place), TOAST_MS[tone]);
}

/** Once at a time for each control, so that a double click does not act twice. */
export async function perform(control, work, { done, failed = (error) => toast(error.message, "bad") } = {}) {
  if (busy.has(control)) return;
  busy.add(control);
  control.ariaBusy = true;
  const release = holdButtons();
  try {
    await work();
    if (done) toast(done);
    await refresh();
  } catch (error) {
    failed(error);
    refresh(); // Not waited for, or a correction that came meanwhile would be dropped.
  }
  release();
  busy.delete(control);
  control.ariaBusy = null;
}

export function button(label, work, { done, tone } = {}) {
  const onclick = ({ currentTarget }) => perform(currentTarget, work, { done });
  return h("button", { key: label, type: "button", class: tone, onclick }, label);
}

/** A dialog. `work` gets its fields by name; if that fails, it stays open with what was typed. */
export function ask({ title, body, verb, tone = "primary", work, done }) {
  const dialog = document.getElementById("dialog");
  const key = performance.now();
  const onsubmit = (event) => {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(event.target));
    perform(event.target, async () => dialog.close(void (await work(fields))), { done, failed: draw });
  };
  function draw(error) {
    const cancel = h("button", { type: "button", onclick: () => dialog.close() }, verb ? "Cancel" : "Close");
    const form = h(
      "form",
      { key, onsubmit },
      h("h2", { id: "dialog-title" }, title),
      body,
      error && h("p.error", { role: "alert" }, prose(error.message)),
      h("footer.tools", cancel, verb && h("button", { key: "verb", class: tone }, verb)),
    );
    render(dialog, form);
  }
  draw();
  dialog.showModal();
}

/** A button that asks first. */
export const opener = (label, options, tone) =>
  h("button", { key: label, type: "button", class: tone, onclick: () => ask(options) }, label);

export const field = (label, control) => h("label.field", h("span", label), control);
