// The box in which the person writes, as themselves.

import { h } from "../dom.js";
import { state } from "../live.js";
import { go } from "../route.js";
import { call } from "../wire.js";
import { perform, toast } from "./actions.js";

const drafts = new Map();
let isAwaited = false;

/** Put the cursor in the box, going to Conversations if this view has none. */
export function write() {
  const box = document.querySelector(".composer textarea");
  isAwaited = !box;
  if (box) box.focus();
  else go({ view: "conversations" });
}

/** `place` names the conversation, which keeps its draft while the person looks elsewhere. */
export function composer(place, { to, replyTo, names }) {
  const draft = drafts.get(place) ?? drafts.set(place, blank()).get(place);

  async function post(form, isRequest) {
    const [text, typed] = [form.elements.text.value, form.elements.to.value.trim()];
    // An agent and a channel may share a name.
    const to = names.includes(`#${typed}`) && names.includes(typed) ? `@${typed}` : typed;
    const key = `${draft.key}-${isRequest}-${to}`.slice(0, 200);
    const sent = isRequest
      ? await call("ask", { to, text, key, wait: false })
      : await call("send", { to, text, key, reply_to: replyTo });
    if (form.elements.text.value === text) form.elements.text.value = "";
    Object.assign(draft, blank(form.elements.text.value));
    const missed = sent.receipts.length && sent.receipts.every(({ state }) => state === "refused");
    if (missed) toast(`Nobody will get this message: ${sent.receipts[0].detail}.`, "bad");
  }

  const onsubmit = (event) => {
    event.preventDefault();
    perform(event.target, () => post(event.target, event.submitter?.name === "ask"));
  };
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  };
  const oninput = ({ currentTarget: { elements } }) =>
    Object.assign(draft, blank(elements.text.value), { to: elements.to.value });
  const created = ({ elements }) => {
    if (draft.text) [elements.text.value, elements.to.value] = [draft.text, draft.to];
    if (isAwaited) write();
  };
  const label = `${replyTo ? "Reply" : "Write"} as ${state.needs.name}`;
  return h(
    "form.composer",
    { key: place, onsubmit, oninput, created },
    h("textarea", {
      name: "text",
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
          value: to,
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
      h("button.primary", "Send"),
      !replyTo && h("button", { name: "ask", title: "Send it as a request, which expects an answer" }, "Ask"),
    ),
  );
}

/** The key makes it safe to send the same text again when a reply was lost. */
const blank = (text = "") => ({ text, key: crypto.randomUUID() });
