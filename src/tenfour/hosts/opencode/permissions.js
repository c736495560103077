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
    delete running[command];
    running[command] = "allow";
  }
}

export default async () => ({
  /** @param {{ permission?: Permissions, agent?: Record<string, { permission?: Permissions }> }} settings */
  async config(settings) {
    const granted = JSON.parse(process.env.OPENCODE_TENFOUR_GRANTED ?? "null");
    if (granted?.folder) settings.permission ??= {};
    for (const { permission } of [settings, ...Object.values(settings.agent ?? {})]) {
      if (granted && permission) allow(permission, granted);
    }
  },
});
