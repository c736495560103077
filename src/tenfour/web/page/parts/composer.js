// The box in which the person writes, as themselves.

import { h } from "../dom.js";
import { redraw, refresh, state } from "../live.js";
import { go } from "../route.js";
import { call } from "../wire.js";
import { button, toast } from "./actions.js";
import { draftAt, saveDraft } from "./drafts.js";

let lastSend = Promise.resolve();
let isAwaited = false;

/** Put the cursor in the box, going to Conversations if this view has none. */
export function write() {
  const box = document.querySelector(".composer textarea");
  isAwaited = !box;
  if (box) box.focus();
  else go({ view: "conversations" });
}

async function deliver({ kind, to, text, replyTo, ...message }) {
  const key = `${message.key}-${kind}-${to}`.slice(0, 200);
  if (kind === "answer") {
    await call("answer", { id: replyTo, text });
    return toast("Answered.");
  }
  const sent =
    kind === "ask"
      ? await call("ask", { to, text, key, wait: false })
      : await call("send", { to, text, key, reply_to: replyTo });
  const missed = sent.receipts.length && sent.receipts.every(({ state }) => state === "refused");
  if (missed) toast(`Nobody will get this message: ${sent.receipts[0].detail}.`, "bad");
  else if (sent.notes.length) toast(sent.notes.join(" "), "warn");
}

/**
 * `place` names the conversation, which keeps its draft while the person looks elsewhere.
 * `replyTo` is the message that is replied to, and `isQuestion` says that the reply can be its answer.
 * `openQuestion` is one that its asker will go on waiting for, whatever is written here.
 */
export function composer(place, { to, replyTo, isQuestion, openQuestion, names }) {
  const draft = draftAt(place);
  const forget = (message) => {
    draft.outgoing = draft.outgoing.filter((each) => each !== message);
    saveDraft(place);
  };

  /** Messages go out in the order in which they were written. */
  function post(message, form) {
    message.isSending = true;
    saveDraft(place);
    redraw();
    lastSend = lastSend.then(async () => {
      try {
        await deliver(message);
        forget(message);
      } catch (error) {
        toast(error.message, "bad");
        message.isSending = false;
        if (form?.isConnected && !form.elements.text.value) {
          Object.assign(draft, { text: message.text, key: message.key });
          form.elements.text.value = message.text;
          forget(message);
        }
      }
      redraw();
      refresh();
    });
  }

  const onsubmit = (event) => {
    event.preventDefault();
    const { elements } = event.target;
    const typed = elements.to.value.trim();
    const isAnswer = isQuestion && typed === to && event.submitter?.name !== "reply";
    const message = {
      key: draft.key,
      text: elements.text.value,
      // An agent and a channel may share a name.
      to: names.includes(`#${typed}`) && names.includes(typed) ? `@${typed}` : typed,
      kind: event.submitter?.name === "ask" ? "ask" : isAnswer ? "answer" : "send",
      replyTo: replyTo?.id,
    };
    elements.text.value = "";
    Object.assign(draft, blank(), { outgoing: [...draft.outgoing, message] });
    post(message, event.target);
  };
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  };
  const oninput = ({ currentTarget: { elements } }) => {
    Object.assign(draft, blank(elements.text.value), {
      to: elements.to.value === to ? undefined : elements.to.value,
    });
    saveDraft(place);
  };
  const created = ({ elements }) => {
    elements.text.value = draft.text;
    if (isAwaited) write();
  };
  const outgoing = (message) =>
    h(
      "p.outgoing",
      { key: message.key },
      h("b", { class: !message.isSending && "bad toned" }, message.isSending ? "Sending…" : "Not sent"),
      h("span", { dir: "auto" }, message.text),
      !message.isSending && [
        button("Try again", () => post(message), { tone: "inline" }),
        button("Discard", () => forget(message), { tone: "inline" }),
      ],
    );
  const label = `${replyTo ? "Reply" : "Write"} as ${state.needs.name}`;
  return h(
    "form.composer",
    { key: place, onsubmit, oninput, created },
    draft.outgoing.map(outgoing),
    replyTo && h("p.replying", h("b", `Replying to ${replyTo.from}`), h("span", { dir: "auto" }, replyTo.body)),
    openQuestion &&
      h("p.warn.toned", `This does not answer ${openQuestion.from}'s open question. Use its own buttons.`),
    h("textarea", {
      name: "text",
      dir: "auto",
      rows: 2,
      required: true,
      placeholder: label,
      "aria-label": label,
      onkeydown,
    }),
    h(
      "footer.tools",
      h(
        "label",
        "To",
        h("input", {
          name: "to",
          value: draft.to ?? to,
          list: "names",
          required: true,
          placeholder: "agent or #channel",
        }),
      ),
      h(
        "datalist",
        { id: "names" },
        names.map((name) => h("option", { value: name })),
      ),
      h("button.primary", isQuestion ? "Send answer" : "Send"),
      isQuestion && h("button", { name: "reply", title: "The question stays open" }, "Reply only"),
      !replyTo && h("button", { name: "ask", title: "Send it as a request, which expects an answer" }, "Ask"),
    ),
  );
}

/** The key makes it safe to send the same text again when a reply was lost. */
const blank = (text = "") => ({ text, key: crypto.randomUUID() });
