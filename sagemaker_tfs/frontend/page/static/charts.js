// Live charts of one model's versions, from the differences between scrapes of /metrics.

import { element, quiet } from "./dom.js";

const SECONDS = 2;
const POINTS = 60;
const SAMPLE = /^sagemaker_tfs_(requests_total|request_seconds_bucket)\{(.*)\} (\S+)$/gm;
const CHARTS = [["Requests", "/s"], ["Errors", "/s"], ["p50", " ms"], ["p99", " ms"]];

function read(text) {
  const versions = new Map();
  for (const [, metric, inside, value] of text.matchAll(SAMPLE)) {
    const labels = Object.fromEntries([...inside.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map((pair) => pair.slice(1)));
    if (!versions.has(labels.version)) versions.set(labels.version, empty());
    const totals = versions.get(labels.version);
    if (labels.le) {
      totals.buckets.push([Number(labels.le.replace("Inf", "Infinity")), Number(value)]);
    } else {
      totals.requests += Number(value);
      if (Number(labels.status) >= 400) totals.errors += Number(value);
    }
  }
  return { time: performance.now(), versions };
}

const empty = () => ({ requests: 0, errors: 0, buckets: [] });

// As Prometheus does, this spreads a bucket's requests evenly over its width.
function quantile(share, now, before) {
  const buckets = now.map(([bound, count], index) => [bound, count - (before[index]?.[1] ?? 0)]);
  const wanted = share * (buckets.at(-1)?.[1] ?? 0);
  if (wanted <= 0) return null;
  const index = buckets.findIndex(([, count]) => count >= wanted);
  const [low, below] = buckets[index - 1] ?? [0, 0], [high, upTo] = buckets[index];
  return 1000 * (high === Infinity ? low : low + ((high - low) * (wanted - below)) / (upTo - below));
}

function chart(title, unit) {
  const [value, path, points] = [element("strong", {}, "–"), element("path"), []];
  return {
    view: element("figure", {}, element("figcaption", { class: "quiet" }, title, value),
      element("svg", { viewBox: `-1 -4 ${POINTS + 1} 48`, preserveAspectRatio: "none", "aria-hidden": "true" }, path)),
    add(point) {
      if (points.push(point) > POINTS) points.shift();
      if (point !== null) value.textContent = Number(point.toPrecision(3)) + unit;
      const top = Math.max(...points) || 1;
      path.setAttribute("d", points.map((each, index) => {
        const place = `${POINTS - points.length + index} ${40 - (40 * each) / top}`;
        return each === null ? "" : (points[index - 1] ?? null) === null ? `M${place}h0` : `L${place}`;
      }).join(""));
    },
  };
}

// The charts stop once `signal` is aborted.
export function liveCharts(model, signal) {
  const rows = model.version_numbers.map((version) => [version, CHARTS.map((each) => chart(...each))]);
  rows.push(["", [null, chart(...CHARTS[1])]]); // A body that cannot be read reaches no version.
  let last = null;

  async function scrape() {
    const response = await fetch(`metrics?model=${encodeURIComponent(model.name)}`, { signal });
    const [before, now] = [last, (last = read(await response.text()))];
    for (const [version, charts] of before ? rows : []) {
      const [a, b] = [now, before].map((each) => each.versions.get(version) ?? empty());
      const rates = ["requests", "errors"].map((name) => Math.max(a[name] - b[name], 0) / ((now.time - before.time) / 1000));
      [...rates, ...[0.5, 0.99].map((share) => quantile(share, a.buckets, b.buckets))].forEach((point, index) => charts[index]?.add(point));
    }
  }

  (async () => {
    while (!signal.aborted) {
      if (!document.hidden) await scrape().catch(() => (last = null));
      await new Promise((resolve) => setTimeout(resolve, 1000 * SECONDS));
    }
  })();
  return [
    rows.map(([version, charts]) => [element("h3", {}, version ? `Version ${version}` : "Before a version was chosen"), element("div", { class: "charts" }, charts.map((each) => each?.view))]),
    quiet("These cover the last two minutes, and count every client."),
  ];
}
