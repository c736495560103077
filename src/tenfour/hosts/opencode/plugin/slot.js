// One conversation's turns: what its model is handed, and when the model has seen it.

import { randomUUID } from "node:crypto";

/** @import { Connection } from "./connection.js" */
/** @import { Handover, History, Permission } from "./types.js" */

const REPORTED_CHARACTERS = 100_000;

/** @param {unknown} value */
const reportable = (value) =>
  typeof value === "string" ? value.slice(0, REPORTED_CHARACTERS).toWellFormed() : value;

export class Slot {
  /** Whether the next request to a model is for a summary. */
  isCompacting = false;
  #wasCompacted = false;
  #hasCollected = false;
  #reply = "";
  /** @type {Set<string>} The marks of the envelopes that the model has not replied to. */
  #unseen = new Set();
  /** @type {string[] | undefined} The marks in the request that the model is answering. */
  #sent;
  /** @type {Map<string, boolean>} The calls that are running, and whether each is guarded. */
  #calls = new Map();
  /** @type {Map<string, Permission>} */
  #permissions = new Map();
  /** @type {Map<string, string>} Text for tool results that no hook could change, by the result's id. */
  #additions = new Map();
  #connection;
  #onProblem;

  /**
   * @param {string} name
   * @param {{ conversation: string, folder: string, parent?: string, model?: string, working?: boolean, wakeable?: boolean, seat?: string }} state
   * @param {Connection} connection
   * @param {(error: unknown) => void} onProblem
   */
  constructor(name, state, connection, onProblem) {
    this.name = name;
    this.state = state;
    this.#connection = connection;
    this.#onProblem = onProblem;
  }

  /**
   * OpenCode fails a prompt or a tool whose hook throws, so a failure is told and goes no further.
   * @param {string} method
   * @param {object} [params]
   */
  attempt(method, params) {
    return this.#connection.call(method, { slot: this.name, ...params }).catch(this.#onProblem);
  }

  /** @param {Partial<Slot["state"]>} changes */
  async report(changes) {
    Object.assign(this.state, changes);
    if (!this.state.working) {
      this.#unseen.clear();
      this.#calls.clear();
      this.#permissions.clear();
      this.#sent = undefined;
      this.isCompacting = false;
    }
    // OpenCode allows most tools unasked, and a plugin cannot see whether its window approves the rest.
    const report = { ...this.state, can_end_turn: true, skips_approvals: true };
    this.#connection.reports.set(this.name, report);
    await this.attempt("report", { report });
  }

  async close() {
    this.#connection.reports.delete(this.name);
    await this.attempt("close");
  }

  /** @param {Handover | undefined} handover */
  #expect(handover) {
    if (handover?.mark) this.#unseen.add(handover.mark);
    return handover?.text ?? "";
  }

  /** @param {string} [prompt] It is given at the start of a turn. */
  async collect(prompt) {
    const handover = await this.attempt("collect", {
      prompt: reportable(prompt),
      compacted: this.#wasCompacted,
    });
    this.#wasCompacted = false;
    this.#hasCollected = true;
    return this.#expect(handover);
  }

  /**
   * @param {string} name
   * @param {object} args
   * @param {AbortSignal} signal
   */
  async useTool(name, args, signal) {
    return this.#expect(
      await this.#connection.call("tool", { slot: this.name, name, arguments: args }, signal),
    );
  }

  /** @param {History} history The messages of a request to the model, which may still be changed. */
  async beginRequest(history) {
    if (this.isCompacting) {
      this.isCompacting = false;
      this.#wasCompacted = true;
      this.#sent = undefined;
      return;
    }
    // A tool that failed has no hook after it, so its mail is added here, in this request and all later ones.
    const last = history.at(-1)?.parts.findLast((part) => part.type === "tool");
    const text = last && !this.#hasCollected && (await this.collect());
    if (text) this.#additions.set(last.id, text);
    for (const { id, state } of history.flatMap((message) => message.parts)) {
      const field = state?.status === "error" ? "error" : "output";
      if (state && this.#additions.has(id)) state[field] += `\n\n${this.#additions.get(id)}`;
    }
    const request = this.#unseen.size ? JSON.stringify(history) : "";
    this.#sent = [...this.#unseen].filter((mark) => request.includes(mark));
    this.#reply = randomUUID();
    this.#hasCollected = false;
  }

  /** Confirms the mail in the request that the model has just answered. */
  async noteReply() {
    const seen = this.#sent;
    this.#sent = undefined;
    if (!seen || !this.#unseen.size) return;
    this.#unseen.clear();
    await this.attempt("settle", { seen });
  }

  /** @param {string} text */
  async noteText(text) {
    await this.noteReply();
    await this.attempt("replied", { text: reportable(text) });
  }

  /**
   * Returns the reason why a call must not run, if there is one.
   * @param {string} call
   * @param {string} tool
   * @param {Record<string, unknown>} args
   * @param {string[] | undefined} guardedArguments
   * @returns {Promise<string | undefined>}
   */
  async beginCall(call, tool, args, guardedArguments) {
    await this.noteReply();
    const about = { call, tool, folder: this.state.folder, reply: this.#reply };
    const shown = Object.entries(args).map(([name, value]) => [name, reportable(value)]);
    const denial = this.#expect(
      await this.attempt("begin_tool", { ...about, arguments: Object.fromEntries(shown) }),
    );
    if (denial) return denial;
    const named = guardedArguments?.map((name) => [name, String(args[name] ?? "")]);
    const reason =
      named && (await this.attempt("before_tool", { ...about, arguments: Object.fromEntries(named) }));
    if (!reason) this.#calls.set(call, Boolean(named));
    return reason;
  }

  /**
   * Returns whether the call is one of this turn's. An aborted tool ends after its turn has.
   * @param {string} call
   */
  async endCall(call) {
    if (!this.#calls.has(call)) return false;
    if (this.#calls.get(call)) await this.attempt("after_tool", { call });
    this.#calls.delete(call);
    await this.attempt("end_tool", { call });
    return true;
  }

  /** @param {Permission} request */
  async ask(request) {
    this.#permissions.set(request.id, request);
    const question = reportable(`asks for ${request.permission}: ${request.patterns.join(", ")}`);
    await this.attempt("asking", { question, call: request.tool?.callID ?? "" });
  }

  /** @param {string} id */
  async answer(id) {
    this.#permissions.delete(id);
    await this.attempt("answered");
    const [next] = this.#permissions.values();
    if (next) await this.ask(next);
  }
}
