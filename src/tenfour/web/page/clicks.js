// Makes a click act only on what the user saw. The page changes by itself, so a button can slide under the
// pointer between the user's look and their click.

import { toast } from "./parts/actions.js";

const SETTLE_MS = 700;
const SLACK_PIXELS = 8;
const ACTIONS = "main button[type=button], dialog footer button";

/** @type {WeakMap<Element, number>} The timer of each button that has just appeared or moved. */
const settling = new WeakMap();
let pointer = { x: -1, y: -1 };
/** @type {Element | null} */
let lastClicked = null;
/** @type {{button: Element, x: number, y: number} | null} A button that took another's place under the pointer. */
let intruder = null;

const underPointer = () => document.elementFromPoint(pointer.x, pointer.y)?.closest(ACTIONS);

function positions() {
  return new Map([...document.querySelectorAll(ACTIONS)].map((each) => [each, each.getBoundingClientRect()]));
}

/** @type {(a: {x: number, y: number}, b: {x: number, y: number}) => boolean} */
const isNear = (a, b) => Math.hypot(a.x - b.x, a.y - b.y) <= SLACK_PIXELS;

/** @param {Element} button */
function disableBriefly(button) {
  clearTimeout(settling.get(button));
  button.ariaDisabled = "true";
  const enable = () => button.removeAttribute("aria-disabled");
  settling.set(button, window.setTimeout(enable, SETTLE_MS));
}

/**
 * Changes the page, and keeps the buttons that this adds or moves from taking a click that was already coming.
 * @param {() => void} change
 */
export function withClickGuard(change) {
  const [before, aimedAt] = [positions(), underPointer()];
  change();
  for (const [button, place] of positions()) {
    const old = before.get(button);
    if (!old || !isNear(old, place)) disableBriefly(button);
  }
  // After their own decision, the user expects the next item to move up.
  const found = underPointer();
  if (found && aimedAt && found !== aimedAt && aimedAt !== lastClicked)
    intruder = { button: found, ...pointer };
}

/** @param {PointerEvent} event */
function onPointerMove(event) {
  pointer = { x: event.clientX, y: event.clientY };
  if (intruder && !isNear(intruder, pointer)) intruder = null;
}

/** @param {MouseEvent} event */
function onClick(event) {
  const button = event.target instanceof Element && event.target.closest("main button, dialog button");
  // A key has no click count. It acts on the focused button, wherever that has moved.
  if (!button || event.detail === 0) return;
  const isRepeat = event.detail > 1;
  const hasMoved = button.ariaDisabled === "true" || button === intruder?.button;
  if (!isRepeat && !hasMoved) {
    lastClicked = button;
    return;
  }
  event.preventDefault();
  event.stopPropagation();
  if (!isRepeat) {
    intruder = null;
    toast("The page had just changed, so that click did nothing. Look, and click again.", "warn");
  }
}

export function guardClicks() {
  addEventListener("pointermove", onPointerMove);
  addEventListener("click", onClick, { capture: true });
}
