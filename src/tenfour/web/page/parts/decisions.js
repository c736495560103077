// The person's decisions. Each is offered wherever its subject is shown.

import { h } from "../dom.js";
import { file } from "../format.js";
import { call } from "../wire.js";
import { button, field, opener } from "./actions.js";
import { answerForm } from "./answer_form.js";
import { bodyOf } from "./letter.js";

export const onHeld = ({ message: { id, from }, held_for }) => [
  button("Release", () => call("held", { accept: id }), { done: "Released.", tone: "primary" }),
  button("Refuse", () => call("held", { refuse: id }), { done: "Refused. The sender's receipt says so." }),
  held_for === "machine" && allow(from.split("@")[1]),
];

export function onRequest({ message }) {
  const { id, schema, from } = message;
  async function answer(text, state) {
    await call("answer", { id, text, state });
    await call("confirm", { ids: [id] });
  }
  if (schema?.type === "boolean") {
    return [
      button("Approve", () => answer("true"), { done: "Approved.", tone: "primary" }),
      button("Decline", () => answer("false"), { done: "Declined." }),
    ];
  }
  const { view, textOf } = answerForm(schema);
  const body = [h("p.question", { dir: "auto" }, bodyOf(message)), view];
  const form = {
    title: `Answer ${from}`,
    body,
    verb: "Answer",
    work: (fields) => answer(textOf(fields)),
    done: "Answered.",
  };
  return [
    opener("Answer…", form, "primary"),
    button("Refuse", () => answer(null, "refused"), { done: "Refused." }),
  ];
}

export function reassign({ message: { id }, task: { attempt } }) {
  return opener("Reassign…", {
    title: "Reassign this request",
    body: [
      h("p", "Its owner is told to stop, and their answer would be refused."),
      field("To", h("input", { name: "to", placeholder: "An agent, or nobody to put it back in the queue" })),
    ],
    verb: "Reassign",
    work: ({ to }) => call("room_reassign", { id, attempt, to: to.trim() || null }),
    done: "Reassigned.",
  });
}

export function breakReservation(lease) {
  return opener("Break…", {
    title: "Break this reservation?",
    body: h("p", lease.holder, " loses ", h("code", file(lease)), ", and is told before its next edit."),
    verb: "Break",
    tone: "danger",
    work: () => call("room_break", { path: lease.path, holder: lease.holder, since: lease.since }),
    done: "The reservation is broken.",
  });
}

export const stopRun = (run, label) =>
  opener(label, {
    title: "Stop this run?",
    body: h(
      "p",
      "Its workers end, and it no longer asks for you. What it has done is kept, and you can resume it under Runs.",
    ),
    verb: "Stop",
    tone: "danger",
    work: () => call("crew_stop", { run }),
    done: "Stopped.",
  });

export const allow = (machine) =>
  opener("Allow machine…", {
    title: `Allow ${machine}?`,
    body: h(
      "p",
      "From now on its mail reaches residents, and sessions that skip their host's approvals. Nobody is asked before they act on it.",
    ),
    verb: "Allow",
    work: () => call("pairing_allow", { machine }),
    done: "Allowed.",
  });

export const revoke = (machine, channel, label = "Revoke…") =>
  opener(label, {
    title: `Revoke ${machine}?`,
    body: h(
      "p",
      `It is no longer trusted, and is shut out of ${channel ?? "the channels that this machine owns"}.`,
    ),
    verb: "Revoke",
    tone: "danger",
    work: () => call("pairing_revoke", { machine, channel }),
    done: "Revoked.",
  });

export const resumeWakes = () =>
  button("Resume", () => call("resume"), { done: "Wakes are on again.", tone: "primary" });
