// Building the page. A string only ever becomes a text node or an attribute's value, and the
// content security policy forbids every way of parsing one as markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Gives `parent` these children by changing only what differs, so that a refresh disturbs no
 * selection, focus or click. Listeners are not carried over.
 * @param {Element} parent
 * @param {(Child | Child[])[]} children
 */
export function show(parent, ...children) {
  patchChildren(parent, nodesOf(children));
}

/**
 * @template {Element} Kind
 * @param {Kind} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (isShown(value)) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodesOf(children));
  return element;
}

/** @param {unknown} value */
function isShown(value) {
  return value !== false && value != null;
}

/** @param {(Child | Child[])[]} children */
function nodesOf(children) {
  const shown = children.flat().filter(isShown);
  return shown.map((child) => (child instanceof Node ? child : new Text(String(child))));
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function patchChildren(parent, wanted) {
  const present = [...parent.childNodes];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, index) => {
    const old = present[index];
    if (old) patch(old, node);
    else parent.append(node);
  });
}

/**
 * @param {ChildNode} old
 * @param {Node} wanted
 */
function patch(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (!(old instanceof Element && wanted instanceof Element && old.tagName === wanted.tagName)) {
    old.replaceWith(wanted);
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, [...wanted.childNodes]);
}
