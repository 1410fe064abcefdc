// Views describe the page with `h`, and `render` changes only what differs, so that a refresh keeps the focus, the
// selection and every scroll position. A string always becomes a text node: nothing here parses markup.

const SVG_TAGS = new Set(["svg", "path", "line"]);
const described = new WeakMap();

/** Describe an element, as in `h("a.link", {href}, "text")`. A child is text, a description, a list, or nothing. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const first = children[0];
  const hasProps = first?.constructor === Object && !first.isDescription;
  const props = hasProps ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { isDescription: true, tag: tag || "div", props, children };
}

/** Describe an element that manages its own content, which `render` leaves alone. */
export function embed(element) {
  return { isDescription: true, element, props: {} };
}

export function render(parent, ...children) {
  const wanted = children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
  const spare = new Map();
  for (const node of parent.childNodes) {
    const identity = identify(described.get(node));
    if (!spare.has(identity)) spare.set(identity, []);
    spare.get(identity).push(node);
  }
  const nodes = wanted.map((child) => update(spare.get(identify(child))?.shift() ?? create(child), child));
  // Removing first leaves the rest where they are, and a node that is moved loses its focus.
  for (const left of spare.values()) left.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function identify(child) {
  if (!child?.isDescription) return "text";
  return child.element ?? `${child.tag} ${child.props.key ?? child.props.class?.split(" ")[0]}`;
}

function create(child) {
  if (!child.isDescription) return document.createTextNode("");
  if (SVG_TAGS.has(child.tag)) return document.createElementNS("http://www.w3.org/2000/svg", child.tag);
  return child.element ?? document.createElement(child.tag);
}

function update(node, child) {
  const before = described.get(node)?.props ?? {};
  described.set(node, child);
  if (!child.isDescription) {
    if (node.data !== String(child)) node.data = child;
  } else if (!child.element) {
    render(node, child.children);
    for (const name of Object.keys({ ...before, ...child.props })) {
      if (child.props[name] !== before[name]) assign(node, name, child.props[name]);
    }
  }
  return node;
}

function assign(element, name, value) {
  if (name === "key") return;
  if (name === "style") Object.assign(element.style, value);
  else if (name.startsWith("on") || name === "value" || name === "checked") element[name] = value ?? null;
  else if (value == null || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}
