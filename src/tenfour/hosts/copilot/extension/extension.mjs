// Lets Tenfour wake this session and end its turn. Mail, tools and guards work without it.
//
// It listens on a private socket for one of two words, and tells Tenfour's hook server where that is.

import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
// @ts-expect-error Copilot CLI supplies this module when it loads the extension.
import { joinSession } from "@github/copilot-sdk/extension";

/** Returns an address that only this user can write to. */
function privateAddress() {
  if (process.platform === "win32") return `\\\\.\\pipe\\tenfour-${randomUUID()}`;
  const folder = mkdtempSync(join(tmpdir(), "tenfour-"));
  process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
  process.on("SIGTERM", () => process.exit());
  return join(folder, "socket");
}

/**
 * Tells the hook server of this extension, and returns the prompt that wakes the session.
 * @param {string} address
 * @returns {string | undefined}
 */
function announce(address) {
  const [python] = JSON.parse(readFileSync(new URL("command.json", import.meta.url), "utf8"));
  const relay = ["-E", "-P", "-m", "tenfour.hosts.relay", "copilot", String(process.ppid)];
  const event = {
    hook_event_name: "ExtensionStart",
    session_id: session.sessionId,
    pid: process.pid,
    address,
  };
  const reply = execFileSync(python, relay, {
    input: JSON.stringify(event),
    encoding: "utf8",
    windowsHide: true,
  });
  return JSON.parse(reply || "{}").wakePrompt;
}

const session = await joinSession({});
const address = privateAddress();
/** @type {string | undefined} */
let prompt;

const server = createServer((connection) => {
  createInterface({ input: connection })
    .on("error", () => connection.destroy())
    .on("line", async (word) => {
      // A failure here ends the extension, which tells Tenfour that the session cannot be woken.
      if (word === "wake" && prompt) await session.send({ prompt, mode: "enqueue" });
      if (word === "stop") await session.abort();
    });
});
server.listen(address, () => {
  prompt = announce(address);
});
