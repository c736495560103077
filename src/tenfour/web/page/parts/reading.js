// Keeps the user's place in a conversation while messages arrive, and opens it at a chosen message.

const END_PIXELS = 4;

const list = () => document.querySelector(".letters");

/** Whether the conversation is scrolled to its end. Its list is reversed, so that is position 0. */
export const isFollowing = () => (list()?.scrollTop ?? 0) > -END_PIXELS;

/**
 * Changes the page. If the user has scrolled up, the message that they are reading stays where it is.
 * @param {() => void} change
 */
export function keepingPlace(change) {
  const scrolled = isFollowing() ? null : list();
  const top = scrolled?.getBoundingClientRect().top ?? 0;
  const messages = [...(scrolled?.querySelectorAll(".letter") ?? [])];
  const anchor = messages.find((each) => each.getBoundingClientRect().bottom > top);
  const before = anchor?.getBoundingClientRect().top ?? 0;
  change();
  if (anchor?.isConnected) scrolled?.scrollBy(0, anchor.getBoundingClientRect().top - before);
}

/**
 * Scrolls to the chosen message of a list that has just been drawn, or to the search hit in it.
 * @param {Element} messages
 */
export function revealChosen(messages) {
  // The rest of the page is drawn after the list, and changes its height.
  queueMicrotask(() => {
    const chosen = messages.querySelector(".letter.chosen");
    (chosen?.querySelector("mark") ?? chosen?.querySelector("header"))?.scrollIntoView({ block: "center" });
  });
}
