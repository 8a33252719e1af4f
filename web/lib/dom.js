// Every element is made here. Strings only ever become text nodes and attribute values, never markup.

const SVG_TAGS = new Set(["svg", "polyline"]);
const USERS_OWN = "open"; // whether a <details> is unfolded
const HANDLERS = /** @type {const} */ (["onclick", "onchange", "oninput", "onsubmit"]);

/** @param {Child} child @returns {Node[]} */
function toNodes(child) {
  if (Array.isArray(child)) return child.flatMap(toNodes);
  if (child === null || child === undefined || child === false || child === "") return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/**
 * Attributes that are false, null or undefined are left out, and functions become handlers.
 * @template {string} Tag
 * @param {Tag} tag @param {Json | null} [attributes] @param {...Child} children
 * @returns {Tag extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Tag] : Element}
 */
export function h(tag, attributes, ...children) {
  /** @type {any} */
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes || {})) {
    if (typeof value === "function") element[name] = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, value);
  }
  for (const node of toNodes(children)) element.append(node);
  return element;
}

/** @param {ParentNode} parent @param {string} selector @returns {HTMLElement} */
export function find(parent, selector) {
  const element = parent.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return element;
}

/** @param {Node} node */
function identity(node) {
  return node instanceof Element ? `${node.nodeName} ${node.getAttribute("data-key")}` : node.nodeName;
}

/** @param {Node} node @param {Node} model */
function update(node, model) {
  if (!(node instanceof Element && model instanceof Element)) {
    if (node.nodeValue !== model.nodeValue) node.nodeValue = model.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames())
    if (!model.hasAttribute(name) && name !== USERS_OWN) node.removeAttribute(name);
  for (const { name, value } of model.attributes)
    if (node.getAttribute(name) !== value && name !== USERS_OWN) node.setAttribute(name, value);
  for (const name of HANDLERS) Reflect.set(node, name, Reflect.get(model, name));
  if (node instanceof HTMLInputElement) node.checked = model.hasAttribute("checked");
  patch(node, [...model.childNodes]);
}

/**
 * Makes `parent` hold the like of `children`, reusing its nodes so that focus, selection and scrolling outlive a
 * refresh. A node is reused for one with the same tag and `data-key`.
 * @param {Element} parent @param {...Child} children
 */
export function patch(parent, ...children) {
  const models = toNodes(children);
  const wanted = new Set(models.map(identity));
  for (const node of [...parent.childNodes]) if (!wanted.has(identity(node))) node.remove();
  let next = parent.firstChild;
  for (const model of models) {
    if (next && identity(next) === identity(model)) {
      if (next !== model) update(next, model);
      next = next.nextSibling;
    } else {
      parent.insertBefore(model, next);
    }
  }
  while (parent.childNodes.length > models.length) parent.childNodes[models.length].remove();
}
