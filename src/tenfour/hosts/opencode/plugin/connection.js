// The calls to Tenfour. Its child process is started when it is needed, and again after it has died.

import { randomBytes } from "node:crypto";
import { Child, Outage } from "./child.js";

const PROTOCOL = 1;
const RETRY_MS = 20_000;

export class Connection {
  /** OpenCode's shells carry this, so that `tenfour` there finds the session. */
  token = randomBytes(8).toString("hex");
  /** @type {Map<string, object>} The last report of each slot, for a new child. */
  reports = new Map();
  /** @type {Child | undefined} */
  #child;
  /** @type {Promise<void> | undefined} */
  #started;
  /** @type {{ until: number, error?: Error }} */
  #outage = { until: 0 };
  /** @type {(method: string, params: { slot: string, text: string }) => void} */
  onNotification = () => {};

  /** @returns {Promise<{ tools: { name: string, description: string, parameters: object }[], guarded: Record<string, string[]> }>} */
  async describe() {
    const offered = await this.#runningChild().call("host.describe", { host: "opencode" });
    if (offered.protocol !== PROTOCOL)
      throw new Error("This plugin is out of date. Run `tenfour setup opencode`.");
    return offered;
  }

  /**
   * @param {string} method
   * @param {object} params
   * @param {AbortSignal} [signal]
   */
  async call(method, params, signal) {
    if (Date.now() < this.#outage.until) throw this.#outage.error;
    try {
      const child = this.#runningChild();
      this.#started ??= this.#start(child);
      await this.#started;
      return await child.call(`host.${method}`, params, signal);
    } catch (error) {
      if (error instanceof Outage) this.#outage = { until: Date.now() + RETRY_MS, error };
      throw error;
    }
  }

  close() {
    this.#outage = { until: Number.POSITIVE_INFINITY, error: new Error("OpenCode is closing.") };
    this.#child?.close();
  }

  #runningChild() {
    if (!this.#child?.running) {
      this.#child = new Child((method, params) => this.onNotification(method, params));
      this.#started = undefined;
    }
    return this.#child;
  }

  /** @param {Child} child */
  async #start(child) {
    try {
      await child.call("host.start", { host: "opencode", token: this.token });
      for (const [slot, report] of this.reports) await child.call("host.report", { slot, report });
    } catch (error) {
      child.close();
      throw error;
    }
  }
}
