// Numbers, times and paths as a person reads them.

import { state } from "./live.js";

export const number = (value) => value.toLocaleString("en");

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const dollars = (value) => `$${value.toFixed(value < 0.1 ? 4 : 2)}`;

export function byteSize(bytes) {
  if (bytes < 1024) return counted(bytes, "byte");
  return bytes < 2 ** 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes}m ${whole % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

export function relative(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  const [size, unit] =
    [
      [86_400, "d"],
      [3600, "h"],
      [60, "m"],
    ].find(([size]) => Math.abs(seconds) >= size) ?? [];
  if (!unit) return seconds > -1 ? "just now" : "in under 1m";
  const span = `${Math.floor(Math.abs(seconds) / size)}${unit}`;
  return seconds > 0 ? `${span} ago` : `in ${span}`;
}

const HOURS = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? HOURS.format(date) : `${DAY.format(date)}, ${HOURS.format(date)}`;
}

export function bytes(count) {
  return count < 2 ** 20 ? `${Math.ceil(count / 2 ** 10)} KiB` : `${number(Math.round(count / 2 ** 20))} MiB`;
}

export function folder(path) {
  const { user_folder: home } = state.needs;
  return `${path}/`.startsWith(`${home}/`) ? `~${path.slice(home.length)}` : path;
}

/** A path within its checkout. */
export function file({ path, checkout }) {
  return (checkout && path.startsWith(`${checkout}/`) && path.slice(checkout.length + 1)) || folder(path);
}

const DEEDS = { queued: "put it back in the queue", in_progress: "reported progress" };

/** What an event of the feed says that its agent did. */
export const deed = ({ kind, action }) => (kind === "request" && DEEDS[action]) || action;

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null, null, 2));
