// A campaign's charts. The first two take one campaign or two.

import { get, getAll } from "../core/api.js";
import { count, percent } from "../core/format.js";
import { linearAxis, wideAxis } from "./axes.js";
import { card } from "./blocks.js";
import { chart } from "./charts.js";

export const PHASES = ["ram", "refine", "locked"];
export const BY_ROUND = { label: "Round", axis: (values) => linearAxis(values, { whole: true, from: 1 }) };

const TONES = ["first", "second"];
const nothing = "This fills in as the target answers.";

/** A campaign with its rounds and curve, which are fetched again only when it has moved on. */
export async function loadRun(id, previous) {
  const campaign = await get(`/campaigns/${id}`);
  const stamp = [id, campaign.queries, campaign.round_state, campaign.score, campaign.sparkline].join();
  if (stamp === previous?.stamp) return { ...previous, campaign };
  const [rounds, curve] = await Promise.all([getAll(`/campaigns/${id}/rounds`), get(`/campaigns/${id}/curve`)]);
  return { campaign, stamp, curve, rounds: rounds.filter((round) => round.phases) };
}

const seriesOf = (runs, name, pointsOf) =>
  runs.map((run, index) => ({
    name: runs.length > 1 ? run.campaign.name : name,
    tone: TONES[index],
    points: pointsOf(run),
  }));

const chartCard = (label, about, options) => card(label, about, chart({ label, nothing, ...options }));

export const scoreChart = (runs) =>
  chartCard("Score by round", "Lower means that smaller changes fool it", {
    series: seriesOf(runs, "score", (run) => run.rounds.map((round) => [round.number, round.score])),
    x: BY_ROUND,
    y: { axis: wideAxis },
  });

const curvePoints = ({ curve }) => (curve.length ? [[0, 0], ...curve.map((each) => [each.l2, each.share_fooled])] : []);

export const curveChart = (runs) =>
  chartCard("Robustness curve", "Share fooled by a change of at most each size", {
    series: seriesOf(runs, "fooled", curvePoints),
    x: { label: "L2" },
    y: { format: percent, axis: () => linearAxis([1]) },
    stepped: true,
    nothing: "No image has been fooled yet.",
  });

export const phaseChart = ({ rounds }) =>
  chartCard("Phases by round", "Not yet fooled, shrinking, or done", {
    series: PHASES.map((phase) => ({
      name: phase,
      tone: phase,
      points: rounds.map((round) => [round.number, round.phases[phase] ?? 0]),
    })),
    x: BY_ROUND,
    y: { format: count, axis: (values) => linearAxis(values, { whole: true }) },
    stacked: true,
  });
