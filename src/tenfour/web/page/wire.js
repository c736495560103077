// The page's only way to Tenfour: JSON-RPC over `POST /rpc`.

import { keep, recall } from "./memory.js";

export class Failure extends Error {
  /** The code is one of Tenfour's, or else "offline" or "locked". */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Every object in a reply. A replay can hold one anywhere, and `h` would take a plain one for attributes. */
export class Data {}

const asData = (_, value) =>
  value instanceof Object && !Array.isArray(value) ? Object.setPrototypeOf(value, Data.prototype) : value;

/** Move the token out of the address, so that a bookmark or a screenshot does not hold it. */
export function takeToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (!token) return;
  keep("token", token);
  history.replaceState(null, "", location.pathname + location.hash);
}

export async function call(method, params = {}) {
  let response, reply;
  try {
    response = await fetch("rpc", {
      method: "POST",
      headers: { "Content-Type": "application/json", Authorization: `Bearer ${recall("token") ?? ""}` },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
    });
    reply = JSON.parse(await response.text(), asData);
  } catch {
    throw new Failure("offline", "Tenfour does not answer. Check that `tenfour web` is still running.");
  }
  if (response.status === 401) throw new Failure("locked", "Open the address that `tenfour web` printed.");
  if (reply.error?.data?.code === "busy") throw new Failure("offline", reply.error.message);
  if (reply.error) throw new Failure(reply.error.data?.code ?? "failed", reply.error.message);
  return reply.result;
}
