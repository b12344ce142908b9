// Draws the charts that the API describes, in SVG.
// Positions are percentages, so they fit any width with no measuring, and text keeps its size.

import { h } from "../core/dom.js";
import { count, figure, percent, shortened } from "../core/format.js";
import { card } from "./blocks.js";

const MOST_PROBES = 80;
const MOST_DOTS = 40;
const FORMATS = { count, figure, percent };

const along = (position) => `${position.toFixed(2)}%`;

const stretched = (...shapes) =>
  h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", width: "100%", height: "100%" }, shapes);

function trace(points, { stepped }) {
  const moves = points.map(([x, y], index) => {
    const [left, top] = [x.toFixed(2), y.toFixed(2)];
    return index === 0 ? `M${left} ${top}` : stepped ? `H${left}V${top}` : `L${left} ${top}`;
  });
  return moves.join("");
}

/** From a value to its place on the axis, from 0 to 100. */
function scale({ low, high, log }) {
  const stretch = log ? Math.log10 : Number;
  return (value) => (100 * (stretch(value) - stretch(low))) / (stretch(high) - stretch(low));
}

export const chartCard = (described) => card(described.title, described.about, chart(described));

function chart({ title, nothing, series, x, y, marks, stepped, stacked }) {
  const drawn = (stacked ? piled(series) : series).filter((line) => line.points.length);
  if (!drawn.length) return h("div.chart.blank", nothing);

  const points = drawn.flatMap((line) => line.points);
  const [across, up] = [scale(x), scale(y)];
  const [formatX, formatY] = [FORMATS[x.format], FORMATS[y.format]];

  function shapes({ tone, points: own }) {
    const placed = own.map(([left, value]) => [across(left), 100 - up(value)]);
    if (stacked || stepped) placed.push([100, placed.at(-1)[1]]);
    const path = trace(placed, { stepped });
    const area = `${path}V${Math.min(100 - up(y.log ? y.low : 0), 100).toFixed(2)}H${placed[0][0].toFixed(2)}Z`;
    const isDotted = !stepped && !stacked && placed.length <= MOST_DOTS;
    return h(
      "g",
      { class: tone },
      stretched(
        (stacked || drawn.length === 1) && h("path", { class: stacked ? "band" : "area", d: area }),
        !stacked && h("path.line", { d: path }),
      ),
      isDotted && placed.map(([left, top]) => h("circle", { cx: along(left), cy: along(top), r: 2.5 })),
    );
  }

  function reading(at) {
    const values = series.map(({ name, points: own }) => {
      const point = own.findLast(([left]) => (stepped ? left <= at : left === at));
      return point && `${shortened(name, 24)} ${formatY(point[1])}`;
    });
    return [`${x.label} ${formatX(at)}`, ...values].filter(Boolean).join("  ·  ");
  }

  const level = (tick) => along(100 - up(tick));
  return h(
    "figure.chart",
    h(
      "svg.plot",
      { role: "img", "aria-label": `${title}. At the end: ${reading(points.at(-1)[0])}` },
      y.ticks.map(({ value, label }) => [
        h("line.grid", { class: value === 0 && "zero", x1: 0, x2: "100%", y1: level(value), y2: level(value) }),
        h("text.y", { x: -8, y: level(value) }, label),
      ]),
      x.ticks.map(({ value, label }) => h("text.x", { x: along(across(value)), y: "100%", dy: 18 }, label)),
      marks.map(({ value, label }) =>
        h("line.mark", { x1: along(across(value)), x2: along(across(value)), y2: "100%" }, h("title", label)),
      ),
      drawn.toReversed().map(shapes),
      h("g", probes(points, across, reading)),
    ),
    h(
      "figcaption",
      h(
        "span.legend",
        series.length > 1 &&
          series.map(({ name, tone }) => h("span.key", { class: tone, title: name }, shortened(name, 40))),
      ),
      x.label,
    ),
  );
}

function piled(lines) {
  const heights = new Map();
  const raise = ([x, value]) => [x, heights.set(x, (heights.get(x) ?? 0) + value).get(x)];
  return lines.map((line) => ({ ...line, points: line.points.map(raise) }));
}

/** Invisible columns, each of which shows its values under the pointer. */
function probes(points, across, reading) {
  const all = [...new Set(points.map(([x]) => x))].sort((a, b) => a - b);
  const kept = all.filter((_, index) => (all.length - 1 - index) % Math.ceil(all.length / MOST_PROBES) === 0);
  const middles = kept.map((x) => across(x));
  return kept.map((x, index) => {
    const left = index === 0 ? 0 : (middles[index - 1] + middles[index]) / 2;
    const right = index === kept.length - 1 ? 100 : (middles[index] + middles[index + 1]) / 2;
    return h(
      "g.probe",
      h("rect", { x: along(left), width: along(right - left), height: "100%" }),
      h("line", { x1: along(middles[index]), x2: along(middles[index]), y2: "100%" }),
      h("text", { y: -10 }, reading(x)),
    );
  });
}

export function sparkline(scores) {
  if (scores.length < 2) return null;
  const logs = scores.map((score) => Math.log(Math.max(score, 1e-9)));
  const [low, high] = [Math.min(...logs), Math.max(...logs)];
  const points = logs.map((each, index) => [
    (100 * index) / (logs.length - 1),
    (100 * (high - each)) / (high - low || 1),
  ]);
  const label = `From ${figure(scores[0])} to ${figure(scores.at(-1))}`;
  return h(
    "svg.sparkline.first",
    { role: "img", "aria-label": label },
    stretched(h("path.line", { d: trace(points, {}) })),
  );
}
