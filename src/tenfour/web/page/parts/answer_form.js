// Builds the fields for an answer from a JSON Schema, and turns what is entered in them into a value.
// Tenfour checks the value. Whatever has no plainer field is typed as JSON.

import { h } from "../dom.js";
import { asText } from "../format.js";
import { field } from "./actions.js";

const DEEPEST = 4;

/**
 * @typedef {Record<string, string>} Entered The form's fields, by name.
 * @typedef {{view: unknown, read: (entered: Entered) => unknown}} Input `read` gives undefined if it is empty.
 * @typedef {{root: any, name: string, label: string, required: boolean, depth: number}} Place
 * @typedef {{value: unknown, label: string}} Choice
 */

/** @type {(schema: any, root: any) => any} */
function resolved(schema, root) {
  if (!schema?.$ref?.startsWith?.("#/")) return schema ?? {};
  /** @type {string[]} */
  const path = schema.$ref.split("/").slice(1);
  return { ...path.reduce((found, part) => found?.[part], root), ...schema };
}

/** @type {(schema: any) => Choice[] | undefined} */
function choicesOf(schema) {
  if (schema.type === "boolean") {
    return [
      { value: true, label: "Yes" },
      { value: false, label: "No" },
    ];
  }
  /** @type {any[]} */
  const options = schema.enum?.map((/** @type {unknown} */ value) => ({ const: value })) ??
    schema.oneOf ??
    schema.anyOf ?? [schema];
  if (options.some((each) => each?.const === undefined)) return undefined;
  return options.map((each) => ({ value: each.const, label: each.title ?? asText(each.const) }));
}

/** @type {(choices: Choice[], place: Place) => Input} */
function oneChoice(choices, { name, label, required }) {
  const options = choices.map((choice, index) => h("option", { value: String(index) }, choice.label));
  return {
    view: field(label, h("select", { name, required }, h("option", { value: "" }, "Choose…"), options)),
    read: (entered) => (entered[name] ? choices[Number(entered[name])].value : undefined),
  };
}

/** @type {(choices: Choice[], place: Place) => Input} */
function severalChoices(choices, { name, label, required }) {
  const boxes = choices.map((choice, index) =>
    h("label.choice", h("input", { type: "checkbox", name: `${name}.${index}` }), choice.label),
  );
  return {
    view: h("fieldset", h("legend", label), boxes),
    read(entered) {
      const chosen = choices.filter((_, index) => `${name}.${index}` in entered).map(({ value }) => value);
      return chosen.length || required ? chosen : undefined;
    },
  };
}

/** @type {(schema: any, place: Place) => Input} */
function group(schema, place) {
  const parts = Object.entries(schema.properties).map(([key, part], index) => {
    const { title, description } = resolved(part, place.root);
    const isNeeded = Boolean(schema.required?.includes?.(key));
    const label = `${title ?? key}${isNeeded ? "" : " (optional)"}${description ? `: ${description}` : ""}`;
    const name = `${place.name}.${index}`;
    const required = isNeeded && place.required;
    return {
      key,
      input: inputFor(part, { root: place.root, name, label, required, depth: place.depth + 1 }),
    };
  });
  const views = parts.map(({ input }) => input.view);
  return {
    view: place.depth ? h("fieldset", h("legend", place.label), views) : views,
    read(entered) {
      const entries = parts.map(({ key, input }) => [key, input.read(entered)]);
      const given = entries.filter(([, value]) => value !== undefined);
      return given.length || place.required ? Object.fromEntries(given) : undefined;
    },
  };
}

/** @type {(schema: any, place: Place) => Input} */
function json(schema, { name, label, required }) {
  return {
    view: [
      field(`${label}, as JSON`, h("textarea.mono", { name, required, rows: 4, spellcheck: "false" })),
      field("It must fit this schema", h("pre", JSON.stringify(schema, null, 2))),
    ],
    read(entered) {
      try {
        return entered[name] ? JSON.parse(entered[name]) : undefined;
      } catch (error) {
        throw new Error(`${label} is not JSON (${error}). Correct it.`);
      }
    },
  };
}

/** @type {(given: any, place: Place) => Input} */
function inputFor(given, place) {
  const { name, label, required } = place;
  const schema = resolved(given, place.root);
  const choices = choicesOf(schema);
  if (choices) return oneChoice(choices, place);
  if (schema.type === "string") {
    const view = field(label, h("textarea", { name, required, rows: place.depth ? 2 : 5, dir: "auto" }));
    return { view, read: (entered) => entered[name] || undefined };
  }
  if (schema.type === "number" || schema.type === "integer") {
    const view = field(label, h("input", { name, required, type: "number", step: "any" }));
    return { view, read: (entered) => (entered[name] ? Number(entered[name]) : undefined) };
  }
  const items = schema.type === "array" ? resolved(schema.items, place.root) : {};
  const itemChoices = choicesOf(items);
  if (itemChoices) return severalChoices(itemChoices, place);
  if (items.type === "string") {
    const view = field(`${label}, one on each line`, h("textarea", { name, rows: 3, dir: "auto" }));
    /** @param {Entered} entered */
    const lines = (entered) => entered[name].split(/\r?\n/).filter((line) => line.trim());
    return { view, read: (entered) => (entered[name] || required ? lines(entered) : undefined) };
  }
  const hasFields = Object.keys(schema.properties ?? {}).length > 0 && place.depth < DEEPEST;
  return hasFields ? group(schema, place) : json(schema, place);
}

/**
 * Gives the fields, and a function that turns what was entered into the text of the answer.
 * @param {any} schema A request's schema. With none, the answer is plain text.
 */
export function answerForm(schema) {
  const place = { root: schema, name: "answer", label: "Your answer", required: true, depth: 0 };
  const { view, read } = inputFor(schema ?? { type: "string" }, place);
  /** @param {Entered} entered */
  const textOf = (entered) => (schema ? JSON.stringify(read(entered)) : read(entered));
  return { view, textOf };
}
