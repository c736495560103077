// Decides which slot each of OpenCode's conversations is in, and carries out what Tenfour asks of a slot.
//
// A window is one slot, which follows the conversation on its screen. It stays with a turn that is running, and a
// conversation that runs beside that one is its subagent. With no window, each conversation is a slot.

import { randomUUID } from "node:crypto";
import { realpathSync } from "node:fs";
import { Slot } from "./slot.js";

/** @import { Connection } from "./connection.js" */
/** @import { Choices, Client, View } from "./types.js" */

const WINDOW = "main";
const UNSTARTED = "new-"; // OpenCode makes a conversation only at its first prompt.
const throwOnError = true;

export class Slots {
  /** @type {Map<string, Slot>} */
  #slots = new Map();
  /** @type {View | undefined} */
  #view;
  /** @type {Choices | undefined} The agent and model of the window's last prompt. */
  #lastChoices;
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve();
  #toldProblems = new Set();
  #notice = { text: "", isProblem: false };
  #channel = new BroadcastChannel("tenfour");
  #client;
  #folder;
  #connection;

  /**
   * @param {Client} client
   * @param {string} folder
   * @param {Connection} connection
   */
  constructor(client, folder, connection) {
    this.#client = client;
    this.#folder = folder;
    this.#connection = connection;
    connection.onNotification = (method, { slot, text }) => {
      if (method === "host.wake") this.inOrder(() => this.#wake(slot, text));
      else if (method === "host.end_turn") this.#endTurn(slot).catch(this.tellProblem);
      else this.#tell(text, false);
    };
  }

  /**
   * Runs an action after all earlier ones, since OpenCode does not wait for a plugin to handle an event.
   * @template T
   * @param {() => Promise<T> | T} action
   * @returns {Promise<T | undefined>}
   */
  inOrder(action) {
    const result = this.#queue.then(action).catch(this.tellProblem);
    this.#queue = result;
    return result;
  }

  /** Starts to follow the window, if this process has one. */
  watchWindow() {
    this.#channel.onmessage = ({ data: { view } }) => {
      if (!view) return;
      this.inOrder(() => {
        if (realpathSync(view.folder) !== realpathSync(this.#folder)) return;
        this.#view = view;
        this.#channel.postMessage({ notice: this.#notice.text });
        return this.#followWindow();
      });
    };
    this.#channel.postMessage({ hasStarted: true });
  }

  close() {
    this.#channel.close();
    this.#connection.close();
  }

  /** @param {string | undefined} conversation */
  find(conversation) {
    return [...this.#slots.values()].find((slot) => slot.state.conversation === conversation);
  }

  /**
   * Reports that a conversation is working, and returns its slot.
   * @param {string} conversation
   * @param {Choices} [choices] They are given if a prompt begins the turn.
   */
  async beginTurn(conversation, choices) {
    const slot = this.find(conversation) ?? (await this.#place(conversation));
    if (slot.state.working && !choices) return slot;
    if (choices && slot.name === WINDOW) {
      this.#lastChoices = choices;
      if (!this.#notice.isProblem) this.#tell("", false);
    }
    await slot.report({ conversation, working: true, model: choices?.model?.modelID ?? slot.state.model });
    return slot;
  }

  /** @param {string} conversation */
  async endTurn(conversation) {
    const slot = this.find(conversation);
    if (!slot?.state.working) return;
    await slot.report({ working: false });
    if (slot.state.parent) await this.remove(conversation);
    await this.#followWindow();
  }

  /** @param {string} conversation */
  async remove(conversation) {
    const slot = this.find(conversation);
    if (!slot || slot.name === WINDOW) return;
    for (const child of this.#slots.values()) {
      if (child.state.parent === slot.name) await this.remove(child.state.conversation);
    }
    this.#slots.delete(slot.name);
    await slot.close();
  }

  /** @param {string} id */
  async #describe(id) {
    return (await this.#client.session.get({ path: { id }, throwOnError })).data;
  }

  /** @param {string} conversation */
  async #place(conversation) {
    const parent = this.find((await this.#describe(conversation)).parentID);
    const window = this.#slots.get(WINDOW);
    if (parent) return this.#add(conversation, conversation, parent.name);
    // The first prompt can come before the window has said that it is there.
    if (!window) return this.#add(WINDOW, conversation);
    if (!this.#view) return this.#add(conversation, conversation);
    return window.state.working ? this.#add(conversation, conversation, WINDOW) : window;
  }

  /**
   * @param {string} name
   * @param {string} conversation
   * @param {string} [parent]
   */
  #add(name, conversation, parent) {
    const seat = name === WINDOW && this.#view ? String(process.ppid) : undefined;
    const state = { conversation, folder: this.#folder, parent, seat };
    const slot = new Slot(name, state, this.#connection, this.tellProblem);
    this.#slots.set(name, slot);
    return slot;
  }

  async #followWindow() {
    if (!this.#view) return;
    let shown = this.#view.conversation ? await this.#describe(this.#view.conversation) : undefined;
    while (shown?.parentID) shown = await this.#describe(shown.parentID);
    const known = this.#slots.get(WINDOW);
    let conversation = shown?.id ?? UNSTARTED + randomUUID();
    if (known) {
      const isStillHome = !shown && known.state.conversation.startsWith(UNSTARTED);
      const isElsewhere = shown && (this.find(shown.id) || shown.directory !== this.#folder);
      if (known.state.working || isStillHome || isElsewhere) conversation = known.state.conversation;
      if (known.state.wakeable && conversation === known.state.conversation) return;
    }
    await (known ?? this.#add(WINDOW, conversation)).report({ conversation, wakeable: true });
  }

  /**
   * @param {string} name
   * @param {string} text
   */
  async #wake(name, text) {
    const slot = this.#slots.get(name);
    if (!slot || !this.#view) return;
    let id = slot.state.conversation;
    let choices = this.#lastChoices ?? this.#view.choices;
    if (id.startsWith(UNSTARTED)) {
      id = (await this.#client.session.create({ body: {}, throwOnError })).data.id;
      await slot.report({ conversation: id, working: true });
      this.#view.conversation = id;
      this.#channel.postMessage({ show: id });
    } else {
      // Without its agent, a conversation in plan mode would be woken with leave to edit.
      const { agent, model } = await this.#describe(id);
      if (agent && model) {
        choices = {
          agent,
          model: { providerID: model.providerID, modelID: model.id },
          variant: model.variant,
        };
      }
    }
    // It is not awaited, since the prompt's hook must take its turn in the queue.
    this.#client.session
      .promptAsync({ path: { id }, body: { ...choices, parts: [{ type: "text", text }] }, throwOnError })
      .catch((error) => {
        this.tellProblem(error);
        this.inOrder(() => this.endTurn(id));
      });
  }

  /** @param {string} name */
  async #endTurn(name) {
    const id = this.#slots.get(name)?.state.conversation;
    if (id) await this.#client.session.abort({ path: { id }, throwOnError });
  }

  /** @param {unknown} error */
  tellProblem = (error) => {
    const problem = error instanceof Error ? error.message : JSON.stringify(error);
    if (!this.#toldProblems.has(problem))
      this.#tell(`${problem} OpenCode goes on without peers meanwhile.`, true);
    this.#toldProblems.add(problem);
    return undefined;
  };

  /**
   * Shows a notice until the next one. Unless it is a problem, the next prompt clears it too.
   * @param {string} words
   * @param {boolean} isProblem
   */
  #tell(words, isProblem) {
    const text = words && `Tenfour: ${words}`;
    this.#notice = { text, isProblem };
    if (this.#view) this.#channel.postMessage({ notice: text });
    // A window that is attached from another process may show this. With none, nobody can be told.
    else if (text)
      this.#client.tui.showToast({ body: { message: text, variant: "info" }, throwOnError }).catch(() => {});
  }
}
