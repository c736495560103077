// The person's decisions. Each is offered wherever its subject is shown.

import { h } from "../dom.js";
import { file } from "../format.js";
import { state } from "../live.js";
import { call } from "../wire.js";
import { button, field, opener } from "./actions.js";

export const onHeld = ({ message: { id, from }, held_for }) => [
  button("Release", () => call("held", { accept: id }), { done: "Released.", tone: "primary" }),
  button("Refuse", () => call("held", { refuse: id }), { done: "Refused. The sender's receipt says so." }),
  held_for === "machine" && allow(from.split("@")[1]),
];

export function onRequest({ message: { id, schema, from } }) {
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
  const body = [
    field(
      schema ? "Your answer, as JSON" : "Your answer",
      h("textarea", { name: "text", rows: 5, required: true }),
    ),
    schema && field("It must fit this schema", h("pre", JSON.stringify(schema, null, 2))),
  ];
  const form = {
    title: `Answer ${from}`,
    body,
    verb: "Answer",
    work: ({ text }) => answer(text),
    done: "Answered.",
  };
  return [
    opener("Answer…", form, "primary"),
    button("Refuse", () => answer(null, "refused"), { done: "Refused." }),
  ];
}

export const isMine = ({ message }) =>
  state.needs.mail.approvals.latest.some((each) => each.message.id === message.id);

export function reassign({ id }) {
  return opener("Reassign…", {
    title: "Reassign this request",
    body: [
      h("p", "Its owner is told to stop, and their answer would be refused."),
      field("To", h("input", { name: "to", placeholder: "An agent, or nobody to put it back in the queue" })),
    ],
    verb: "Reassign",
    work: ({ to }) => call("reassign", { id, to: to.trim() || null }),
    done: "Reassigned.",
  });
}

export function breakReservation(lease) {
  return opener("Break…", {
    title: "Break this reservation?",
    body: h(
      "p",
      [lease.holder, " loses ", h("code", file(lease)), ", and is told before its next edit. "],
      "So does any other agent whose reservation touches these files.",
    ),
    verb: "Break",
    tone: "danger",
    work: () => call("release", { paths: [lease.path], force: true }),
    done: "The reservation is broken.",
  });
}

export const onStep = (run, task) => [
  button("Retry", () => call("crew_retry", { run, task }), {
    done: "It will be tried again.",
    tone: "primary",
  }),
  button("Skip", () => call("crew_skip", { run, task }), { done: "The run goes on without it." }),
];

export const stopRun = (run, label) =>
  opener(label, {
    title: "Stop this run?",
    body: h(
      "p",
      "Its workers end, and it no longer asks for you. What it has done is kept, and you can resume it.",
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
