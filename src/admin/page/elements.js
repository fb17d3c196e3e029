// Builds elements and words figures. A string only ever becomes a text node.

/** @typedef {Node | string | false | null} Child */

/**
 * @param {string} selector a tag with its classes, as in `p.quiet`; `svg:` before an SVG tag
 * @param {Child[]} [children]
 * @param {Record<string, string | number>} [attributes]
 * @returns {Element}
 */
export function el(selector, children = [], attributes = {}) {
  const [tag = "", ...classes] = selector.split(".");
  const element = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children.filter((child) => child !== false && child !== null));
  return element;
}

/**
 * Makes `shown` look like `wanted` with few changes, so that selection, focus and scrolling last.
 * @param {Element} shown
 * @param {Element} wanted
 */
export function patch(shown, wanted) {
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const children = [...wanted.childNodes];
  while (shown.childNodes.length > children.length) shown.lastChild?.remove();
  children.forEach((child, index) => {
    const old = shown.childNodes[index];
    if (!old) shown.append(child);
    else if (old.nodeName !== child.nodeName) old.replaceWith(child);
    else if (old instanceof Element && child instanceof Element) patch(old, child);
    else if (old.nodeValue !== child.nodeValue) old.nodeValue = child.nodeValue;
  });
}

/**
 * A row's first cell names it. The others carry their heading, which narrow screens show in place.
 * @param {string[]} headings
 * @param {Child[][][]} rows each cell's children
 */
export function table(headings, rows) {
  /** @type {(cell: Child[], column: number) => Element} */
  const cell = (children, column) =>
    column === 0 ? el("th", children, { scope: "row" }) : el("td", children, { "data-heading": headings[column] ?? "" });
  return el("table", [
    el("thead", [el("tr", headings.map((heading) => el("th", [heading], { scope: "col" })))]),
    el("tbody", rows.map((row) => el("tr", row.map(cell)))),
  ]);
}

/**
 * @param {number} fraction
 * @param {string} text
 * @param {string} [tone] a class
 */
export function meter(fraction, text, tone = "plain") {
  const bar = el("progress", [], { value: Math.min(fraction, 1).toFixed(3), "aria-label": text });
  return el(`div.meter.${tone}`, [el("span", [text]), bar]);
}

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

/** @param {number} figure */
export const number = (figure) => (figure < 10 ? tenths : whole).format(figure);

/** A count that stands out unless it is zero. @param {number} figure */
export const mishaps = (figure) => el(figure > 0 ? "span.mishap" : "span.quiet", [number(figure)]);

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${number(seconds * 1000)} ms`;
  if (seconds < 120) return `${number(seconds)} s`;
  if (seconds < 7200) return `${whole.format(seconds / 60)} min`;
  if (seconds < 172800) return `${whole.format(seconds / 3600)} h`;
  return `${whole.format(seconds / 86400)} days`;
}
