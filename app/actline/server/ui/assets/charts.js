const BLUE = "#2f6fde";
const ORANGE = "#e08a1e";
const GREY = "#8a93a0";
const KEPT_SAMPLES = 300;

function chart(id, height, series, range) {
  const box = document.getElementById(id);
  const axis = { stroke: GREY, grid: { stroke: "#8882", width: 1 }, ticks: { show: false } };
  const scales = { y: range ? { range } : {} };
  const options = { width: 300, height, series: [{}, ...series], axes: [{ ...axis, space: 90 }, axis], scales };
  const plot = new uPlot(options, [[], ...series.map(() => [])], box);
  new ResizeObserver(() => plot.setSize({ width: box.clientWidth, height })).observe(box);
  return plot;
}

const line = (label, stroke) => ({ label, stroke, width: 2, points: { show: false } });
const dots = (label, stroke) => ({ label, stroke, paths: () => null, points: { show: true, size: 5, fill: stroke } });
const fromZero = (_, low, high) => [0, high * 1.2 || 1];

const rate = chart("rate-chart", 150, [{ ...line("requests/s", BLUE), fill: `${BLUE}22` }], fromZero);
const latency = chart("latency-chart", 150, [line("p50", BLUE), line("p99", ORANGE)], fromZero);
const returns = chart("returns-chart", 220, [
  dots("episode", GREY),
  dots("canary's episode", ORANGE),
  { ...line("its version's mean", BLUE), paths: uPlot.paths.stepped({ align: 1 }), spanGaps: true },
  { label: "version", scale: "version", paths: () => null, points: { show: false } },
]);

let samples = [];

export function forgetTraffic() {
  samples = [];
}

export function plotTraffic(traffic) {
  samples = [...samples.slice(1 - KEPT_SAMPLES), { time: Date.now() / 1000, ...traffic }];
  const column = (name) => samples.map((sample) => sample[name]);
  rate.setData([column("time"), column("requests_per_second")]);
  latency.setData([column("time"), column("p50_ms"), column("p99_ms")]);
}

export function plotReturns(episodes, means, canary) {
  const sorted = episodes.toSorted((a, b) => a.finished - b.finished);
  const column = (value) => sorted.map(value);
  returns.setData([
    column((each) => each.finished),
    column((each) => (each.version === canary ? null : each.return)),
    column((each) => (each.version === canary ? each.return : null)),
    column((each) => (each.version === canary ? null : (means.get(each.version)?.mean_return ?? null))),
    column((each) => each.version),
  ]);
}
