// An axis has `ticks`, and `at(value)`, from 0 to 100.

export function linearAxis(values, { whole = false, from = 0 } = {}) {
  const least = values.reduce((a, b) => Math.min(a, b), from);
  const most = values.reduce((a, b) => Math.max(a, b), from);
  const rough = (most - least || 1) / 6;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((each) => each * power >= rough) * power, whole ? 1 : 0);
  // Rounds end at the last one; a measure ends on a round number.
  const low = whole ? least : Math.floor(least / step) * step;
  const high = Math.max(whole ? most : Math.ceil(most / step) * step, low + step);
  const ticks = [];
  for (let index = Math.ceil(low / step - 1e-9); index * step <= high + step / 1e6; index++) ticks.push(index * step);
  return { ticks: ticks.map((tick) => tick || 0), at: (value) => (100 * (value - low)) / (high - low) };
}

/** Linear unless the values are all above 0 and span more than a factor of ten. */
export function wideAxis(values) {
  const logs = values.map(Math.log10);
  const [least, most] = [logs.reduce((a, b) => Math.min(a, b)), logs.reduce((a, b) => Math.max(a, b))];
  if (!Number.isFinite(least) || most - least <= 1) return linearAxis(values);
  const marks = [];
  for (let power = Math.floor(least); power <= Math.ceil(most); power++) {
    marks.push(...(most - least < 2.5 ? [power, power + Math.log10(3)] : [power]));
  }
  const [low, high] = [marks.findLast((mark) => mark <= least), marks.find((mark) => mark >= most)];
  return {
    ticks: marks.filter((mark) => low <= mark && mark <= high).map((mark) => 10 ** mark),
    at: (value) => (100 * (Math.log10(value) - low)) / (high - low),
  };
}
