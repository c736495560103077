// The types of child.js, the client of `tenfour serve --stdio`, which setup copies into this folder.

export class Outage extends Error {}

export class Child {
  running: boolean;
  constructor(onNotification: (method: string, params: { slot: string; text: string }) => void);
  call(method: string, params: object, signal?: AbortSignal): Promise<any>;
  close(): void;
}
