/** A client for `tenfour serve`, over HTTP. It needs nothing but `fetch`. */

import { PROTOCOL, type Attachment, type Methods, type Run, type RunEvent } from "./methods.js";

export type * from "./methods.js";

/** The server writes to an idle stream every 15 seconds, so a longer silence is a dead connection. */
const SILENCE_MS = 40_000;
/** The most of a file that goes in one call. */
const PART_BYTES = 512 << 10;

export class TenfourError extends Error {
  override readonly name = "TenfourError";

  constructor(
    /** Such as `invalid`, `unauthorized`, `conflict` or `unreachable`. */
    readonly code: string,
    message: string,
    readonly details: Record<string, unknown> = {},
  ) {
    super(message);
  }
}

export interface Options {
  token: string;
  /** How many seconds runs and their events wait for a server that is away. The default is 60. */
  patience?: number;
}

export interface RunOptions {
  input?: Record<string, unknown>;
  /** The same key starts a run only once. */
  key?: string;
}

export class Client {
  readonly #url: string;
  readonly #token: string;
  readonly #patienceMs: number;

  constructor(url: string, { token, patience = 60 }: Options) {
    this.#url = new URL(url).href.replace(/\/$/, "");
    this.#token = token;
    this.#patienceMs = patience * 1000;
  }

  /** Call any method. Aborting ends its wait on the server too. */
  async call<M extends keyof Methods>(
    method: M,
    params: Methods[M]["params"],
    { signal }: { signal?: AbortSignal } = {},
  ): Promise<Methods[M]["result"]> {
    const init = { method: "POST", body: JSON.stringify(params), signal };
    const response = await this.#fetch(`/rpc/${method}`, init);
    return response.json().catch((error) => this.#lost(error, signal));
  }

  /** Start a flow, and return at once. */
  async runStart(flow: string, { input = {}, key }: RunOptions = {}): Promise<Run> {
    const params = { flow, input, key: key ?? crypto.randomUUID() };
    return this.#insist(() => this.call("run_start", params));
  }

  /** Run a flow to its end. If it does not complete, the error's details are the run. */
  async run(flow: string, options: RunOptions = {}): Promise<Run> {
    const { id } = await this.runStart(flow, options);
    for await (const _ of this.runEvents(id));
    const run = await this.#insist(() => this.call("replay_inspect", { run: id }));
    if (run.state === "completed") return run;
    throw new TenfourError("failed", `Run ${id} is ${run.state}. ${run.reason ?? ""}`.trim(), run);
  }

  /** Each event of a run once, in order, until it stops, however often the connection drops. */
  async *runEvents(run: string, { after }: { after?: string } = {}): AsyncGenerator<RunEvent> {
    for (;;) {
      const hangUp = new AbortController();
      const path = `/events?${new URLSearchParams(after ? { run, after } : { run })}`;
      try {
        const response = await this.#insist(() => this.#fetch(path, { signal: hangUp.signal }));
        for await (const { event, data } of messagesOf(response, hangUp)) {
          if (event === "end") return;
          if (data === undefined) continue;
          const parsed: RunEvent = JSON.parse(data);
          after = parsed.id;
          yield parsed;
        }
      } finally {
        hangUp.abort();
      }
      await pause(100);
    }
  }

  /** Upload a file, however often the connection drops. Give the result in `attach`. */
  async upload(name: string, content: Blob | string): Promise<string> {
    const bytes = new Uint8Array(await new Blob([content]).arrayBuffer());
    const file = { sha256: await sha256Of(bytes), size: bytes.length };
    let offset = await this.#insist(() => this.call("attachment_upload", file));
    while (offset < file.size) {
      const part = bytes.subarray(offset, offset + PART_BYTES);
      const data = btoa(Array.from(part, (byte) => String.fromCharCode(byte)).join(""));
      offset = await this.#insist(() => this.call("attachment_upload", { ...file, offset, data }));
    }
    return `${file.sha256}/${name}`;
  }

  /** Download a message's attachments. Given a request that you asked, they are its answer's. */
  async download(id: string): Promise<File[]> {
    const files = [];
    for (const each of await this.#insist(() => this.call("attachment_list", { id }))) {
      files.push(await this.#downloadOne(id, each));
    }
    return files;
  }

  async #downloadOne(id: string, { name, size, sha256 }: Attachment): Promise<File> {
    const bytes = new Uint8Array(size);
    for (let offset = 0; offset < size; ) {
      const part = atob(await this.#insist(() => this.call("attachment_download", { id, sha256, offset })));
      if (!part) break;
      for (let index = 0; index < part.length; index++) bytes[offset++] = part.charCodeAt(index);
    }
    if ((await sha256Of(bytes)) === sha256) return new File([bytes], name);
    throw new TenfourError("failed", `The server's copy of ${name} is damaged. Have it sent again.`);
  }

  async #fetch(path: string, init: RequestInit): Promise<Response> {
    const headers = { Authorization: `Bearer ${this.#token}`, "Content-Type": "application/json" };
    const response = await fetch(this.#url + path, { ...init, headers }).catch((error) =>
      this.#lost(error, init.signal),
    );
    const protocol = response.headers.get("Tenfour-Protocol");
    if (protocol === null) this.#lost(`status ${response.status}, and not from Tenfour`);
    if (protocol !== String(PROTOCOL)) {
      throw new TenfourError("invalid", `The server speaks protocol ${protocol}. Upgrade the older end.`);
    }
    if (response.ok) return response;
    const { error, ...details } = await response.json().catch((error) => this.#lost(error, init.signal));
    throw new TenfourError(error.code, error.message, details);
  }

  #lost(why: unknown, signal?: AbortSignal | null): never {
    signal?.throwIfAborted();
    throw new TenfourError("unreachable", `No reply came from ${this.#url} (${why}). Is it serving?`);
  }

  /** For calls that are safe to repeat. */
  async #insist<T>(attempt: () => Promise<T>): Promise<T> {
    const giveUp = Date.now() + this.#patienceMs;
    for (let wait = 100; ; wait = Math.min(2 * wait, 1000)) {
      try {
        return await attempt();
      } catch (error) {
        const isPassing = error instanceof TenfourError && ["unreachable", "busy"].includes(error.code);
        if (!isPassing || Date.now() >= giveUp) throw error;
      }
      await pause(wait);
    }
  }
}

/** The whole messages of an event stream. It just ends when the connection does. */
async function* messagesOf(response: Response, hangUp: AbortController) {
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  let line = "";
  let fields: Record<string, string | undefined> = {};
  for (;;) {
    const watchdog = setTimeout(() => hangUp.abort(), SILENCE_MS);
    const { value } = await reader.read().catch(() => ({ value: undefined }));
    clearTimeout(watchdog);
    if (value === undefined) return;
    const [rest, ...starts] = value.split("\n");
    line += rest;
    for (const start of starts) {
      if (line) {
        const colon = line.indexOf(":");
        fields[line.slice(0, colon)] = line.slice(colon + 2);
      } else {
        yield fields;
        fields = {};
      }
      line = start;
    }
  }
}

async function sha256Of(bytes: BufferSource): Promise<string> {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function pause(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
