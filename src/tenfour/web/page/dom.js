// Views describe elements with `h`, and `render` changes only what differs, so that focus, scrolling and
// half-typed text survive an update. A string always becomes a text node: nothing here parses markup.

const SVG = "http://www.w3.org/2000/svg";
// Control characters but tab and newline, and marks that reorder text.
const ACTIVE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;
// Words in a script that runs from right to left, with the digits and punctuation that a name may have.
const RIGHT_TO_LEFT = String.raw`[\u0590-\u08ff\u{10d00}-\u{10d3f}\u{1e900}-\u{1e95f}]`;
const WORD = String.raw`[\p{L}\p{M}\p{N}_#@./-]`;
const NAME = `(?<!${WORD})(?=${WORD}*?${RIGHT_TO_LEFT})${WORD}+`;
const HAS_RIGHT_TO_LEFT = new RegExp(RIGHT_TO_LEFT, "u");
const PHRASE = new RegExp(`(${NAME}(?: ${NAME})*)`, "u");
const TEXT_ONLY = ["bdi", "code", "mark", "option", "pre", "text", "textarea", "title", "tspan"];
const drawn = new WeakMap();

/** An element to be. Only `h` makes one, so no data can pass for it. */
class Sketch {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

/** `h("a.quiet.small", {href}, "text")`. Of the children, null, false and "" are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = rest[0]?.constructor === Object ? rest.shift() : {};
  const children = rest
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Sketch ? child : String(child)))
    .flatMap((child) => (child.tag || props.dir || TEXT_ONLY.includes(tag) ? child : isolated(child)));
  const names = [...classes, props.class].filter(Boolean).join(" ");
  return new Sketch(tag || "div", { ...props, class: names || null }, children);
}

/** Keeps a name that runs from right to left from changing places with what is around it. */
function isolated(text) {
  if (!HAS_RIGHT_TO_LEFT.test(text)) return text;
  const isName = !/\s/.test(text);
  if (isName) return h("bdi", { dir: "ltr" }, text);
  const isOurSentence = /^\P{L}*[a-z]/iu.test(text);
  if (!isOurSentence) return text;
  const parts = text.split(PHRASE).map((part, index) => (index % 2 ? h("bdi", { dir: "ltr" }, part) : part));
  return parts.filter(Boolean);
}

export function render(parent, ...children) {
  update(parent, h("", children).children);
}

function update(parent, children) {
  const spare = Map.groupBy([...parent.childNodes], (node) => identity(drawn.get(node)));
  const nodes = children.map((child) => spare.get(identity(child))?.shift() ?? create(parent, child));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    fill(node, children[index]);
  });
}

const identity = (child) =>
  child?.tag ? `${child.tag} ${child.props.key ?? child.props.class?.split(" ")[0]}` : "";

function create(parent, child) {
  if (!child.tag) return document.createTextNode("");
  const isDrawing = child.tag === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function fill(node, child) {
  const old = drawn.get(node);
  if (old === child) return;
  drawn.set(node, child);
  if (!child.tag) {
    node.data = inert(child);
    return;
  }
  for (const name in { ...old?.props, ...child.props }) {
    if (child.props[name] !== old?.props[name]) set(node, name, child.props[name]);
  }
  update(node, child.children);
  if (!old) child.props.created?.(node);
}

function set(node, name, value) {
  if (name === "key" || name === "created") return;
  if (name.startsWith("on")) node[name] = value;
  else if (name === "style")
    node.style.cssText = value ?? ""; // The content policy forbids the attribute.
  else if (name === "value" && node.localName === "input") {
    if (node !== document.activeElement) node.value = value ?? "";
  } else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value);
}

function inert(text) {
  const spelled = (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replaceAll("\r\n", "\n").replace(ACTIVE, spelled);
}
