// Charts in SVG. Positions are percentages, so they fit any width with no measuring, and text keeps its size.

import { h } from "../core/dom.js";
import { figure } from "../core/format.js";
import { linearAxis } from "./axes.js";

const MOST_PROBES = 80;
const MOST_DOTS = 40;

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

/**
 * A series is { name, tone, points: [[x, y], ...] } in order of x; a point whose y is null is left out.
 * `x` and `y` are { label, format, axis(values) }. With `stacked`, each series is a band on top of the one before.
 */
export function chart({
  label,
  series,
  x,
  y = {},
  stepped = false,
  stacked = false,
  nothing = "Nothing to plot yet.",
}) {
  const lines = series.map((each) => ({ ...each, points: each.points.filter(([, value]) => value !== null) }));
  const drawn = (stacked ? piled(lines) : lines).filter((line) => line.points.length);
  if (!drawn.length) return h("div.chart.blank", nothing);

  const points = drawn.flatMap((line) => line.points);
  const across = (x.axis ?? linearAxis)(points.map(([value]) => value));
  const up = (y.axis ?? linearAxis)(points.map(([, value]) => value));
  const [formatX, formatY] = [x.format ?? figure, y.format ?? figure];

  function shapes({ tone, points: own }) {
    const placed = own.map(([left, value]) => [across.at(left), 100 - up.at(value)]);
    if (stacked || stepped) placed.push([100, placed.at(-1)[1]]);
    const path = trace(placed, { stepped });
    const area = `${path}V${Math.min(100 - up.at(0), 100).toFixed(2)}H${placed[0][0].toFixed(2)}Z`;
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
    const values = lines.map(({ name, points: own }) => {
      const point = own.findLast(([left]) => (stepped ? left <= at : left === at));
      return point && `${name} ${formatY(point[1])}`;
    });
    return [`${x.label} ${formatX(at)}`, ...values].filter(Boolean).join("  ·  ");
  }

  const level = (tick) => along(100 - up.at(tick));
  return h(
    "figure.chart",
    h(
      "svg.plot",
      { role: "img", "aria-label": `${label}. At the end: ${reading(points.at(-1)[0])}` },
      up.ticks.map((tick) => [
        h("line.grid", { class: tick === 0 && "zero", x1: 0, x2: "100%", y1: level(tick), y2: level(tick) }),
        h("text.y", { x: -8, y: level(tick) }, formatY(tick)),
      ]),
      across.ticks.map((tick) => h("text.x", { x: along(across.at(tick)), y: "100%", dy: 18 }, formatX(tick))),
      drawn.toReversed().map(shapes),
      h("g", probes(points, across, reading)),
    ),
    h(
      "figcaption",
      h("span.legend", series.length > 1 && series.map(({ name, tone }) => h("span.key", { class: tone }, name))),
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
  const middles = kept.map(across.at);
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
