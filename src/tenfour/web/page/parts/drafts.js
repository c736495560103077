// What the user has typed and Tenfour does not have yet. It is kept for each conversation, across reloads.

import { isFramed } from "../memory.js";

/**
 * @typedef {object} Outgoing A message that has left the box.
 * @property {string} key Makes it safe to send again when a reply was lost.
 * @property {string} text
 * @property {string} to
 * @property {"send" | "ask" | "answer"} kind
 * @property {string} [replyTo]
 * @property {boolean} isSending
 *
 * @typedef {object} Draft
 * @property {string} key
 * @property {string} text
 * @property {string} [to] The addressee, if the user has typed one.
 * @property {Outgoing[]} outgoing
 */

/** @type {Map<string, Draft>} */
const drafts = new Map();

// A frame keeps nothing beyond its tab.
const storage = () => (isFramed ? sessionStorage : localStorage);

/** @param {string} place */
const nameOf = (place) => `tenfour.draft.${place}`;

/**
 * @param {string} place Names a conversation by ids, which a change of name leaves as they are.
 * @returns {Draft}
 */
export function draftAt(place) {
  const known = drafts.get(place);
  if (known) return known;
  /** @type {Draft} */
  const draft = JSON.parse(storage().getItem(nameOf(place)) ?? "null") ?? {
    key: crypto.randomUUID(),
    text: "",
    outgoing: [],
  };
  for (const message of draft.outgoing) message.isSending = false;
  drafts.set(place, draft);
  return draft;
}

/** @param {string} place */
export function saveDraft(place) {
  const draft = draftAt(place);
  storage().removeItem(nameOf(place));
  if (!draft.text && !draft.outgoing.length) return;
  try {
    storage().setItem(nameOf(place), JSON.stringify(draft));
  } catch {
    // The storage is full. The draft can still be sent, and lasts until a reload.
  }
}
