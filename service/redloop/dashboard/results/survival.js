// Survival: each attack's destruction rate under each transformation.

import { h } from "../core/dom.js";
import { count, figure, percent } from "../core/format.js";
import { linearAxis } from "../parts/axes.js";
import { card, notes, stat } from "../parts/blocks.js";
import { chart } from "../parts/charts.js";
import { examples, loadMade } from "../parts/evaluation.js";
import { fileTable } from "../parts/file-table.js";
import { table } from "../parts/lists.js";

const TONES = ["first", "second", "good", "warn"];
const STRENGTHS = {
  brightness: ["Brightness", "Levels added"],
  contrast: ["Contrast", "Factor"],
  blur: ["Blur", "Deviation in pixels"],
  noise: ["Noise", "Deviation in levels"],
  jpeg: ["JPEG", "Quality"],
};

const ticksAt = (values) => {
  const ticks = [...new Set(values)].sort((a, b) => a - b);
  return { ticks, at: (value) => (100 * (value - ticks[0])) / (ticks.at(-1) - ticks[0] || 1) };
};

function plots(attacks) {
  const plot = ([name, [title, across]]) => {
    const own = (attack) => attack.sweep.filter((row) => row.transformation === name);
    const series = attacks.map((attack, index) => ({
      name: attack.method,
      tone: TONES[index],
      points: own(attack).map((row) => [row.strength, row.top1.rate]),
    }));
    const [x, y] = [
      { label: across, axis: ticksAt },
      { format: percent, axis: () => linearAxis([1]) },
    ];
    const heading = attacks[0].epsilon ? `${title}, ε ${attacks[0].epsilon}` : title;
    const drawn = chart({ label: heading, series, x, y, nothing: "Undefined, as nothing was fooled." });
    return own(attacks[0]).length > 0 && card(heading, "Top-1 destruction rate", drawn);
  };
  const drawn = Object.entries(STRENGTHS).map(plot);
  return drawn.some(Boolean) && h("div.cards.three", drawn);
}

function rates({ attacks, clean_still_right: clean }) {
  const cell = (attack) => (row) => {
    const { top1, top5 } = attack.sweep[row];
    const title = `Top-1: ${top1.destroyed} of ${top1.of}. Top-5: ${top5.destroyed} of ${top5.of}`;
    return h("span", { title }, percent(top1.rate), h("span.muted", ` / ${percent(top5.rate)}`));
  };
  const setting = (row) => {
    const { transformation, strength } = attacks[0].sweep[row];
    return transformation in STRENGTHS ? `${transformation} ${figure(strength)}` : transformation;
  };
  const columns = [
    ["Destroyed, top-1 / top-5", setting, "main"],
    ...attacks.map((attack) => [attack.name, cell(attack), "number"]),
    ...(clean.length ? [["Clean, still right", (row) => percent(clean[row].top1), "number"]] : []),
  ];
  return table(columns, [...attacks[0].sweep.keys()], String);
}

const FINDINGS = [
  ["Claim", ({ claim, epsilon }) => `${claim}, at ε ${epsilon}`, "main"],
  ["Here", ({ holds }) => h("span.badge", { class: holds ? "good" : "warn" }, holds ? "holds" : "does not hold")],
  ["Evidence", ({ evidence }) => evidence],
];

const headline = ({ model, images, queries, attacks }) =>
  h(
    "dl.stats",
    stat("Images", count(images), model),
    queries !== undefined && stat("Queries spent", count(queries)),
    attacks.map((attack) =>
      stat(attack.name, percent(attack.mean_rate), `Destroyed on average, of ${count(attack.fooled.top1)} fooled`),
    ),
  );

export const survivalResult = {
  load: loadMade,
  view(job, made) {
    const { attacks, findings } = job.result;
    const epsilons = [...new Set(attacks.map((attack) => attack.epsilon))];
    return [
      headline(job.result),
      notes(job.result.notes),
      findings.length > 0 && table(FINDINGS, findings, ({ claim, epsilon }) => `${claim} ${epsilon}`),
      epsilons.map((epsilon) => plots(attacks.filter((attack) => attack.epsilon === epsilon))),
      made.length > 0 && fileTable(made),
      attacks.length > 0 && rates(job.result),
      examples(job),
    ];
  },
};
