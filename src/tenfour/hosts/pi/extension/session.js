// This pi's one session. It outlasts /new, /resume and /reload, each of which sets the extension up anew.

import { randomBytes } from "node:crypto";
import { Child, Outage } from "./child.js";

const SLOT = "main";
const RETRY_MS = 20_000;

export class Session {
  pi;
  ctx;
  #child;
  #report;
  #outage = { until: 0 };
  #told = new Set();
  #token = (process.env.TENFOUR_HOST = randomBytes(8).toString("hex"));

  async report(working) {
    this.#report = {
      conversation: this.ctx.sessionManager.getSessionId(),
      folder: this.ctx.cwd,
      model: this.ctx.model?.id ?? "",
      working,
      wakeable: this.ctx.hasUI,
      can_end_turn: true,
      skips_approvals: true, // pi has none.
      seat: process.stdin.isTTY ? String(process.ppid) : null,
    };
    await this.attempt("report", { report: this.#report });
  }

  /** For hooks. pi blocks a tool whose hook throws, so a failure is told once and goes no further. */
  async attempt(method, params) {
    try {
      return await this.call(method, params);
    } catch (error) {
      if (!this.#told.has(error.message)) this.#tell(`${error.message} pi goes on without peers meanwhile.`);
      this.#told.add(error.message);
    }
  }

  async call(method, params, signal) {
    if (Date.now() < this.#outage.until) throw this.#outage.error;
    try {
      if (!this.#child?.running) await this.#start();
      return await this.#child.call(`host.${method}`, { slot: SLOT, ...params }, signal);
    } catch (error) {
      if (error instanceof Outage) this.#outage = { until: Date.now() + RETRY_MS, error };
      throw error;
    }
  }

  async #start() {
    const child = (this.#child = new Child((method, { text }) => this.#onNotification(method, text)));
    try {
      await child.call("host.start", { host: "pi", token: this.#token });
      await child.call("host.report", { slot: SLOT, report: this.#report });
    } catch (error) {
      child.close();
      throw error;
    }
  }

  #onNotification(method, text) {
    if (method === "host.wake") this.#wake(text);
    else if (method === "host.end_turn") this.#unlessReplaced(() => this.ctx.abort());
    else this.#tell(text);
  }

  #wake(content) {
    this.#unlessReplaced(() =>
      this.pi.sendMessage({ customType: "tenfour", content, display: false }, { triggerTurn: true, deliverAs: "followUp" }),
    );
  }

  #tell(text) {
    this.#unlessReplaced(() => this.ctx.ui.notify(`Tenfour: ${text}`, "info"));
  }

  #unlessReplaced(action) {
    try {
      action();
    } catch {
      // Between two conversations pi refuses the old handles. The next one is woken for its mail anew.
    }
  }

  close() {
    this.#child?.close();
  }
}
