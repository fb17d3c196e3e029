// A small time chart: one point a second, the newest at the right edge.

import { el, number } from "./elements.js";

const HEIGHT = 100;

/**
 * @typedef {object} Line
 * @property {string} tone a class
 * @property {(number | null)[]} values
 * @property {string} legend
 */

/**
 * @param {object} chart
 * @param {string} chart.title
 * @param {string} chart.figure the present value
 * @param {string} chart.unit
 * @param {Line[]} chart.lines
 * @param {(value: number) => string} [chart.scale] words the top of the axis
 * @param {boolean[]} [chart.marks] the seconds in which a 429 came
 */
export function chart({ title, figure, unit, lines, scale = number, marks = [] }) {
  const length = lines[0]?.values.length ?? 0;
  const span = Math.max(1, Math.ceil(length / 60)) * 60;
  const top = roundUp(Math.max(10, ...lines.flatMap((line) => line.values.map((value) => value ?? 0))));
  /** @param {number} index */
  const x = (index) => span - length + index;

  const shapes = lines.toReversed().flatMap(({ tone, values }) => {
    if (!values.some((value) => value !== null)) return [];
    const points = values.map((value, index) => `${x(index)},${(HEIGHT * (1 - (value ?? 0) / top)).toFixed(1)}`).join(" ");
    return [
      el(`svg:polygon.${tone}`, [], { points: `${x(0)},${HEIGHT} ${points} ${span - 1},${HEIGHT}` }),
      el(`svg:polyline.${tone}`, [], { points }),
    ];
  });
  const ticks = marks.map((marked, index) => (marked ? `M${x(index)},${HEIGHT}v-16` : "")).join("");
  const plot = el(
    "svg:svg",
    [
      el("svg:path.grid", [], { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0,${y}h${span - 1}`).join("") }),
      ...shapes,
      el("svg:path.trouble", [], { d: ticks }),
    ],
    { viewBox: `0 0 ${span - 1} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title} over time` },
  );
  return el("figure", [
    el("figcaption", [title]),
    el("p.figure", [el("b", [figure]), ` ${unit}`]),
    el("p.legend", [
      ...lines.map(({ tone, legend }) => el(`span.${tone}`, [legend])),
      ticks !== "" && el("span.trouble", ["429"]),
    ]),
    el("p.axis", [el("span", [scale(top)])]),
    plot,
    el("p.axis", [el("span", [`${span / 60} min ago`]), el("span", ["now"])]),
  ]);
}

/** To a round figure not far above. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 1.5, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}
