// A plugin for one launch of a worker, which allows what the plan approved.
//
// Settings cannot do this. Their rules would replace the user's, or come last and so lift what the user denied.

/** @typedef {Record<string, string>} Rules An action for each pattern. The last one that matches counts. */
/** @typedef {Record<string, string | Rules>} Permissions */

/**
 * Moves the rules that apply to a tool to the end, and returns them.
 * @param {Permissions} permissions
 * @param {string} tool
 */
function gather(permissions, tool) {
  /** @type {Rules} */
  const gathered = {};
  for (const [name, rules] of Object.entries(permissions)) {
    if (name !== tool && name !== "*") continue;
    for (const [pattern, action] of Object.entries(typeof rules === "string" ? { "*": rules } : rules)) {
      delete gathered[pattern];
      gathered[pattern] = action;
    }
  }
  delete permissions[tool];
  permissions[tool] = gathered;
  return gathered;
}

/**
 * Returns an expression for what a pattern matches. OpenCode takes a backslash for a slash.
 * @param {string} pattern
 */
function expression(pattern) {
  /** @type {Record<string, string>} */
  const special = { "*": ".*", "?": ".", "/": "[\\\\/]", "\\": "[\\\\/]" };
  return pattern.replace(/[*?/\\.+^${}()|[\]]/g, (character) => special[character] ?? `\\${character}`);
}

/**
 * Says whether one of these rules would keep a command from running.
 * @param {Rules} rules
 * @param {string} command
 */
function restricts(rules, command) {
  const matches = (/** @type {string} */ pattern) =>
    [pattern, pattern.replace(/ \*$/, "")].some((each) =>
      new RegExp(`^${expression(each)}$`, "s").test(command),
    );
  const last = Object.keys(rules).findLast(matches);
  return last !== undefined && rules[last] !== "allow";
}

// A rule cannot hold a plain * or ?. The narrowest has a ? there, which stands for any one character. So the
// other commands that such a rule matches are refused before OpenCode looks at it.
const narrowest = (/** @type {string} */ command) => command.replaceAll("*", "?");

/** @type {Set<string>} The commands whose rules match others too. */
const inexact = new Set();

/**
 * @param {string} script
 * @param {string[]} commands
 */
function refuseLookalikes(script, commands) {
  for (const command of inexact) {
    const lookalike = new RegExp(`(?<!\\w)(?=(${expression(narrowest(command))})(?!\\w))`, "gis");
    if ([...script.matchAll(lookalike)].some((found) => !commands.includes(found[1] ?? ""))) {
      throw new Error(`The plan permits only this command, exactly as it is written: ${command}`);
    }
  }
}

/**
 * @param {Permissions} permissions
 * @param {{ edits: boolean, commands: string[], folder: string | null }} granted
 */
function allow(permissions, { edits, commands, folder }) {
  if (folder) gather(permissions, "external_directory")[`${folder}/*`] = "allow";
  const editing = gather(permissions, "edit");
  for (const [pattern, action] of Object.entries(editing)) {
    if (edits && action === "ask") editing[pattern] = "allow";
  }
  const running = gather(permissions, "bash");
  for (const command of commands) {
    if (/[*?\\]/.test(command)) {
      if (!restricts(running, command)) continue;
      inexact.add(command);
    }
    delete running[narrowest(command)];
    running[narrowest(command)] = "allow";
  }
}

const granted = JSON.parse(process.env.OPENCODE_TENFOUR_GRANTED ?? "null");

export default async () => ({
  /** @param {{ permission?: Permissions, agent?: Record<string, { permission?: Permissions }> }} settings */
  async config(settings) {
    if (granted?.folder) settings.permission ??= {};
    for (const { permission } of [settings, ...Object.values(settings.agent ?? {})]) {
      if (granted && permission) allow(permission, granted);
    }
  },

  /**
   * @param {{ tool: string }} call
   * @param {{ args: { command?: string } }} given
   */
  async "tool.execute.before"({ tool }, { args }) {
    if (granted && tool === "bash") refuseLookalikes(args.command ?? "", granted.commands);
  },
});
