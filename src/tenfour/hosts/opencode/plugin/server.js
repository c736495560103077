// Tenfour's plugin for OpenCode's server. It holds no rules: it reports what OpenCode does, and carries back what
// Tenfour says.

import { randomBytes } from "node:crypto";
import { Connection } from "./connection.js";
import { Slots } from "./slots.js";

/** @import { Call, Client, Event, History, Message, Part } from "./types.js" */

/**
 * @param {Slots} slots
 * @param {Event} event
 */
async function handle(slots, { type, properties }) {
  const slot = slots.find(properties.sessionID ?? properties.part?.sessionID);
  if (type === "session.status" && properties.status.type === "idle")
    await slots.endTurn(properties.sessionID);
  else if (type === "session.status") await slots.beginTurn(properties.sessionID);
  else if (type === "session.deleted") await slots.remove(properties.info.id);
  else if (type === "permission.asked") await slot?.ask(properties);
  else if (type === "permission.replied") await slot?.answer(properties.requestID);
  else if (type === "message.part.updated") {
    const { part } = properties;
    if (part.callID && part.state?.status === "error") await slot?.endCall(part.callID);
    else if (part.type === "step-finish" && !["tool-calls", "error"].includes(part.reason ?? ""))
      await slot?.noteReply();
  }
}

/** @param {{ client: Client, directory: string }} opencode */
export default async function tenfour({ client, directory }) {
  // It may be installed both for the user and for the project.
  const shared = /** @type {{ tenfourCopy?: string }} */ (globalThis);
  shared.tenfourCopy ??= import.meta.url;
  if (shared.tenfourCopy !== import.meta.url) return {};

  const connection = new Connection();
  const slots = new Slots(client, directory, connection);
  const dispose = () => slots.inOrder(() => slots.close());
  const offered = await connection.describe().catch(slots.tellProblem);
  slots.watchWindow();
  if (!offered) return { dispose };

  /** @type {Map<string, string>} Our tools' whole results, by call. OpenCode would cut a long one, and its mail. */
  const results = new Map();
  const tools = offered.tools.map(({ name, description }) => {
    /**
     * @param {object} args
     * @param {Call & { abort: AbortSignal }} call
     */
    async function execute(args, { sessionID, callID, abort }) {
      const slot = slots.find(sessionID);
      if (!slot) throw new Error("This conversation has no Tenfour session. Run `tenfour doctor`.");
      const text = await slot.useTool(name, args, abort);
      results.set(callID, text);
      return text;
    }
    return [name, { description, args: {}, execute }];
  });

  return {
    dispose,
    tool: Object.fromEntries(tools),

    /**
     * Gives our tools their schemas. Given as `args`, every argument would be required.
     * @param {{ toolID: string }} tool
     * @param {{ jsonSchema?: object }} definition
     */
    async "tool.definition"({ toolID }, definition) {
      const ours = offered.tools.find(({ name }) => name === toolID);
      if (ours) definition.jsonSchema = ours.parameters;
    },

    /** @param {{ event: Event }} published */
    event: ({ event }) => slots.inOrder(() => handle(slots, event)),

    /**
     * @param {{ sessionID: string, variant?: string }} input
     * @param {{ message: Message, parts: Part[] }} prompt
     */
    "chat.message": ({ sessionID, variant }, { message, parts }) =>
      slots.inOrder(async () => {
        if (parts.every((part) => part.ignored)) return; // Another plugin shows the user a note.
        const slot = await slots.beginTurn(sessionID, {
          agent: message.agent,
          model: message.model,
          variant,
        });
        const typed = parts.filter((part) => part.type === "text" && !part.synthetic);
        const text = await slot.collect(typed.map((part) => part.text).join("\n"));
        // Parts are stored in the order of their ids.
        const id = `${parts.at(-1)?.id}${randomBytes(2).toString("hex")}`;
        if (text) parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true });
      }),

    /** @param {{ sessionID: string }} input */
    "experimental.session.compacting": ({ sessionID }) =>
      slots.inOrder(() => {
        const slot = slots.find(sessionID);
        if (slot) slot.isCompacting = true;
      }),

    /**
     * @param {object} _
     * @param {{ messages: History }} request
     */
    "experimental.chat.messages.transform": (_, { messages }) =>
      slots.inOrder(() => slots.find(messages[0]?.info.sessionID)?.beginRequest(messages)),

    /**
     * @param {{ sessionID: string }} input
     * @param {{ text: string }} output
     */
    "experimental.text.complete": ({ sessionID }, { text }) =>
      slots.inOrder(() => slots.find(sessionID)?.noteText(text)),

    /**
     * @param {Call} call
     * @param {{ args: Record<string, unknown> }} given
     */
    async "tool.execute.before"({ sessionID, callID, tool }, { args }) {
      const guarded = Object.hasOwn(offered.guarded, tool) ? offered.guarded[tool] : undefined;
      const reason = await slots.inOrder(() =>
        slots.find(sessionID)?.beginCall(callID, tool, args ?? {}, guarded),
      );
      if (reason) throw new Error(reason);
    },

    /**
     * @param {Call} call
     * @param {{ output?: string } | undefined} result
     */
    "tool.execute.after": ({ sessionID, callID }, result) =>
      slots.inOrder(async () => {
        const slot = slots.find(sessionID);
        const isCurrent = await slot?.endCall(callID);
        if (typeof result?.output !== "string") return; // An MCP server's result is cut after this hook.
        const mail = isCurrent && (await slot?.collect());
        result.output = [results.get(callID) ?? result.output, mail].filter(Boolean).join("\n\n");
        results.delete(callID);
      }),

    /**
     * @param {{ sessionID?: string }} shell With no conversation, it is a terminal of the user's own.
     * @param {{ env: Record<string, string> }} output
     */
    async "shell.env"({ sessionID }, { env }) {
      if (sessionID) Object.assign(env, { TENFOUR_HOST: connection.token, OPENCODE_SESSION_ID: sessionID });
    },
  };
}
