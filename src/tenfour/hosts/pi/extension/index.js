// Tenfour's extension for pi. It holds no rules: it reports what pi does, and carries back what Tenfour says.

import { Child } from "./child.js";
import { Session } from "./session.js";

const PROTOCOL = 1;
const REPORTED_CHARACTERS = 100_000;

const reportable = (text) => String(text).slice(0, REPORTED_CHARACTERS).toWellFormed();

async function describe() {
  const child = new Child(() => {});
  try {
    const offered = await child.call("host.describe", { host: "pi" });
    if (offered.protocol !== PROTOCOL) throw new Error("This extension is out of date. Run `tenfour setup pi`.");
    return offered;
  } finally {
    child.close();
  }
}

export default async function (pi) {
  // It may be installed both for the user and for the project, and pi refuses a tool that comes twice.
  if ((globalThis.tenfourCopy ??= import.meta.url) !== import.meta.url) return;
  let offered;
  try {
    offered = await describe();
  } catch (error) {
    pi.on("session_start", (_, ctx) => ctx.ui.notify(`Tenfour: ${error.message}`, "warning"));
    return;
  }
  const session = (globalThis.tenfourSession ??= new Session());
  const unseen = new Set();
  let seen = [];
  let compacted = false;
  let reply = "";

  function expect(handover) {
    if (handover?.mark) unseen.add(handover.mark);
    return handover?.text;
  }

  async function collect(prompt) {
    const handover = await session.attempt("collect", { prompt, compacted });
    compacted = false;
    return expect(handover);
  }

  for (const tool of offered.tools) {
    pi.registerTool({
      ...tool,
      label: tool.name,
      async execute(_id, args, signal) {
        const text = expect(await session.call("tool", { name: tool.name, arguments: args }, signal));
        return { content: [{ type: "text", text }], details: {} };
      },
    });
  }

  for (const { name, summary, usage } of offered.commands) {
    pi.registerCommand(name, {
      description: `${summary}: ${usage}`,
      handler: async (text, ctx) =>
        ctx.ui.notify(await session.call("command", { name, text, typed: ctx.hasUI }).catch((error) => error.message), "info"),
    });
  }

  pi.on("session_start", (_, ctx) => Object.assign(session, { pi, ctx }).report(false));
  pi.on("session_shutdown", ({ reason }) => void (reason === "quit" && session.close()));
  pi.on("session_compact", () => void (compacted = true));
  pi.on("agent_settled", () => session.report(false));
  pi.on("ui_prompt_start", ({ title }) => session.attempt("asking", { question: title ? reportable(`asks: ${title}`) : "" }));
  pi.on("ui_prompt_end", () => session.attempt("answered"));
  pi.on("tool_execution_end", ({ toolCallId: call }) => session.attempt("end_tool", { call }));

  pi.on("message_end", async ({ message }) => {
    if (message.role !== "assistant") return;
    const text = message.content.filter((part) => part.type === "text").map((part) => part.text).join("\n");
    if (text) await session.attempt("replied", { text: reportable(text) });
  });

  pi.on("before_agent_start", async ({ prompt, message }) => {
    await session.report(true);
    const content = await collect(reportable(prompt ?? message?.content ?? ""));
    if (content) return { message: { customType: "tenfour", content, display: false } };
  });

  pi.on("before_provider_request", ({ payload }) => {
    const request = unseen.size ? JSON.stringify(payload) : "";
    seen = [...unseen].filter((mark) => request.includes(mark));
  });

  pi.on("message_end", async ({ message }) => {
    if (message.role === "assistant") reply = crypto.randomUUID();
    if (message.role !== "assistant" || ["error", "aborted"].includes(message.stopReason) || !unseen.size) return;
    unseen.clear();
    await session.attempt("settle", { seen });
  });

  pi.on("tool_call", async ({ toolName: tool, toolCallId: call, input }, ctx) => {
    const shown = Object.entries(input).map(([name, value]) => [name, typeof value === "string" ? reportable(value) : value]);
    const denial = expect(await session.attempt("begin_tool", { call, tool, arguments: Object.fromEntries(shown), folder: ctx.cwd, reply }));
    if (denial) return { block: true, reason: denial };
    if (!Object.hasOwn(offered.guarded, tool)) return;
    const named = offered.guarded[tool].map((name) => [name, String(input[name] ?? "")]);
    const reason = await session.attempt("before_tool", { call, tool, arguments: Object.fromEntries(named), folder: ctx.cwd, reply });
    if (reason) return { block: true, reason };
  });

  pi.on("tool_result", async ({ toolName, toolCallId: call, content }) => {
    if (Object.hasOwn(offered.guarded, toolName)) await session.attempt("after_tool", { call });
    const text = await collect();
    if (text) return { content: [...content, { type: "text", text }] };
  });
}
