// Makes a click act only on what the user saw. The page changes by itself, so a button can slide under the
// pointer between the user's look and their click.

import { toast } from "./parts/actions.js";

const SETTLE_MS = 700;
const SLACK_PIXELS = 8;
const VIEW_ACTIONS = "main button[type=button]";
const ACTIONS = `${VIEW_ACTIONS}, dialog footer button`;

/** @type {WeakMap<Element, number>} How many reasons each button has to take no click. */
const holds = new WeakMap();
/** @type {{button: Element, place: DOMRect, time: number}[]} Where buttons have lately been. */
let vacated = [];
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

/** @type {(a: DOMRect, b: DOMRect) => boolean} */
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/**
 * Disables a button, and gives the function that ends that.
 * @param {Element} button
 */
function hold(button) {
  /** @param {number} change */
  function count(change) {
    const total = (holds.get(button) ?? 0) + change;
    holds.set(button, total);
    button.ariaDisabled = total ? "true" : null;
  }
  count(1);
  return () => count(-1);
}

/** Disables the view's buttons while an action is about to move them. Gives the function that ends that. */
export function holdButtons() {
  const releases = [...document.querySelectorAll(VIEW_ACTIONS)].map(hold);
  return () => {
    for (const release of releases) release();
  };
}

/**
 * Changes the page, and keeps the buttons that this adds, or moves into the place of another, from taking a
 * click that was already coming.
 * @param {() => void} change
 */
export function withClickGuard(change) {
  const [before, aimedAt] = [positions(), underPointer()];
  change();
  const [after, time] = [positions(), performance.now()];
  vacated = vacated.filter((each) => time - each.time < SETTLE_MS);
  const moved = new Set();
  for (const [button, place] of before) {
    const now = after.get(button);
    if (now && isNear(place, now)) continue;
    moved.add(button);
    vacated.push({ button, place, time });
  }
  for (const [button, place] of after) {
    const hasDisplaced =
      moved.has(button) && vacated.some((each) => each.button !== button && overlap(each.place, place));
    if (hasDisplaced || !before.has(button)) setTimeout(hold(button), SETTLE_MS);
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
  if (!isRepeat && button.ariaBusy !== "true") {
    intruder = null;
    toast("The page was changing, so that click did nothing. Look, and click again.", "warn");
  }
}

export function guardClicks() {
  addEventListener("pointermove", onPointerMove);
  addEventListener("click", onClick, { capture: true });
}
