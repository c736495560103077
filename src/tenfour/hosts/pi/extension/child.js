// The `tenfour serve --stdio` child. However pi ends, the child and its session end with it.

import { spawn } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const PATIENCE_MS = 15_000; // Longer than the store waits for its lock, so that its own explanation arrives.
const STOPPED = "Its helper process is not running. Run `tenfour doctor`.";
const STOPPED_REPLY = { error: { message: STOPPED, data: { code: "store" } } };

/** Tenfour is not working, as opposed to saying no. */
export class Outage extends Error {}

function command() {
  const recorded = JSON.parse(readFileSync(new URL("command.json", import.meta.url), "utf8"));
  return existsSync(recorded[0]) ? recorded : ["tenfour"];
}

export class Child {
  running = true;
  #calls = new Map();
  #lastId = 0;
  #process;

  constructor(onNotification) {
    const [program, ...words] = command();
    // Detached, since Ctrl-C is for pi, and Ctrl-Z must not freeze a lock's holder.
    const options = { stdio: ["pipe", "pipe", "ignore"], detached: true, windowsHide: true };
    this.#process = spawn(program, [...words, "serve", "--stdio"], options);
    const stop = () => {
      this.running = false;
      for (const answer of this.#calls.values()) answer(STOPPED_REPLY);
    };
    this.#process.on("error", stop).on("close", stop).stdin.on("error", stop);
    createInterface({ input: this.#process.stdout }).on("line", (line) => {
      const message = JSON.parse(line);
      if (message.method) onNotification(message.method, message.params);
      else this.#calls.get(message.id)?.(message);
    });
  }

  /** With a signal, the call may take any time, and is cancelled when that aborts. */
  async call(method, params, signal) {
    if (!this.running) throw new Outage(STOPPED);
    const id = ++this.#lastId;
    const cancel = () => this.#write({ method: "$/cancel", params: { id } });
    let timer;
    const { result, error } = await new Promise((answer) => {
      this.#calls.set(id, answer);
      if (signal) signal.addEventListener("abort", cancel);
      else timer = setTimeout(answer, PATIENCE_MS, STOPPED_REPLY);
      this.#write({ id, method, params });
    });
    clearTimeout(timer);
    signal?.removeEventListener("abort", cancel);
    this.#calls.delete(id);
    if (error) throw new (error.data?.code === "store" ? Outage : Error)(error.message);
    return result;
  }

  close() {
    this.running = false;
    this.#process.stdin.end();
  }

  #write(message) {
    this.#process.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  }
}
