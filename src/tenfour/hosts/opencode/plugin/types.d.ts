// The parts of OpenCode's interfaces that the plugin uses, and the messages between its two halves.

export type ModelChoice = { providerID: string; modelID: string };
export type Choices = { agent?: string; model?: ModelChoice; variant?: string };

export type Conversation = {
  id: string;
  directory: string;
  parentID?: string;
  agent?: string;
  model?: { id: string; providerID: string; variant?: string };
};

export type Part = {
  id: string;
  sessionID: string;
  messageID: string;
  type: string;
  text?: string;
  synthetic?: boolean;
  ignored?: boolean;
  time?: { end?: number };
  reason?: string;
  callID?: string;
  state?: { status: string; output?: string; error?: string };
};

export type Message = { id: string; sessionID: string; role: string; summary?: unknown } & Choices;
export type History = { info: Message; parts: Part[] }[];
export type Call = { tool: string; sessionID: string; callID: string };
export type Permission = { id: string; permission: string; patterns: string[]; tool?: { callID: string } };

export type Event = {
  type: string;
  properties: Permission & {
    sessionID: string;
    requestID: string;
    status: { type: string };
    part: Part;
    info: Conversation;
  };
};

type Request<T> = (options: { path?: { id: string }; body?: object; throwOnError: true }) => Promise<{ data: T }>;

export type Client = {
  session: { get: Request<Conversation>; create: Request<Conversation>; abort: Request<boolean>; promptAsync: Request<void> };
  tui: { showToast: Request<boolean> };
};

export type WindowApi = {
  route: {
    current: { name: string; params?: { sessionID?: string } };
    navigate(name: string, params: { sessionID: string }): void;
  };
  theme: { current: { textMuted: unknown } };
  slots: { register(plugin: { slots: Record<string, () => unknown> }): void };
  lifecycle: { onDispose(action: () => void): void };
};

/** What the window shows. On the home screen there is no conversation. */
export type View = { folder: string; conversation?: string; choices: Choices };
export type Handover = { text: string; mark: string | null };
