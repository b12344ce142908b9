// Views describe elements with h(), and render() changes only what differs. So a live update keeps focus, scroll
// and typed text. A string is only ever text: nothing here parses HTML.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap();

/** h("a.button.primary", { href, onclick }, ...children). A `key` keeps an element's identity in a changing list. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = isProps(children[0]) ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Described(tag, props, children);
}

class Described {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

const isProps = (value) => value?.constructor === Object;
const isAbsent = (value) => value === null || value === undefined || value === false;

export function render(parent, ...content) {
  const wanted = content.flat(Infinity);
  const spare = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.identity ?? node, node]));
  let unkeyed = 0;
  const nodes = wanted.map((child) => {
    // An absent child holds its place as empty text, so that its siblings keep theirs.
    const key = child?.props?.key;
    const identity = `${child?.tag} ${key === undefined ? `at ${unkeyed++}` : `key ${key}`}`;
    const node = spare.get(identity) ?? create(parent, child);
    spare.delete(identity);
    update(node, child, identity);
    return node;
  });
  for (const node of spare.values()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create(parent, child) {
  if (!(child instanceof Described)) return document.createTextNode("");
  const isSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function update(node, child, identity) {
  const before = drawn.get(node)?.props ?? {};
  drawn.set(node, { identity, props: child?.props });
  if (!(child instanceof Described)) {
    const text = isAbsent(child) ? "" : String(child);
    if (node.data !== text) node.data = text;
    return;
  }
  render(node, child.children);
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (name !== "key" && child.props[name] !== before[name]) setProp(node, name, child.props[name]);
  }
}

function setProp(node, name, value) {
  if (name.startsWith("on") || typeof value === "function" || name === "checked") node[name] = value ?? null;
  // The page's policy forbids a style attribute, but not this.
  else if (name === "style") for (const pair of Object.entries(value)) node.style.setProperty(...pair);
  else if (name === "value" && node.matches("input, select, textarea")) {
    const isTyping = node === document.activeElement && !node.matches("select");
    if (!isTyping) node.value = value ?? "";
  } else if (isAbsent(value)) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}
