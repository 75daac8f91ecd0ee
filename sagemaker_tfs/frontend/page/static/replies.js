// Showing a reply: classes as bars, rows as a table, and large tensors in summary.

import { button, download, element, quiet } from "./dom.js";
import { isObject, parse, stringify } from "./json.js";

const MOST_ROWS = 200;
const MOST_RANKINGS = 5;
const MOST_BARS = 10;
const MOST_VALUES = 16;
const MOST_CHARACTERS = 20000;

export async function errorText(response) {
  const text = await response.text();
  try {
    return `${response.status}: ${JSON.parse(text).error ?? text}`;
  } catch {
    return `${response.status}: ${text.slice(0, 2000) || response.statusText}`;
  }
}

export async function replyView(response, milliseconds) {
  const blob = await response.blob();
  const isText = /json|^text\//.test(blob.type);
  const text = isText ? await blob.text() : "";
  const rows = rowsOf(text);
  const shown = text.length > MOST_CHARACTERS ? `${text.slice(0, MOST_CHARACTERS)} …` : text;
  const source = isText ? element("pre", { tabindex: 0 }, shown) : quiet(`${blob.size} bytes of ${blob.type || "no stated type"}.`);
  return [
    rows ? rowsView(rows) : source,
    element("div", { class: "row" },
      rows && button("Download CSV", () => download("predictions.csv", new Blob([csv(rows)], { type: "text/csv" }))),
      // A script's HTML must not be opened as a page of this origin.
      button("Download reply", () => download(blob.type.includes("json") ? "reply.json" : "reply", blob.slice(0, blob.size, "application/octet-stream")))),
    rows && element("details", {}, element("summary", { class: "quiet" }, "Raw reply"), source),
    timing(response.headers, milliseconds),
  ];
}

function rowsOf(text) {
  let document;
  try {
    document = parse(text);
  } catch {
    return null;
  }
  const rows = document?.predictions ?? (document?.outputs === undefined ? null : [document.outputs]);
  if (!Array.isArray(rows) || !rows.length) return null;
  return rows.map((row) => (isObject(row) && !("b64" in row) ? row : { prediction: row }));
}

const isRanking = (value) => Array.isArray(value) && value.length > 0 &&
  value.every((item) => isObject(item) && "label" in item && typeof item.score === "number");

function rowsView(rows) {
  if (rows.length > MOST_RANKINGS || !Object.values(rows[0]).some(isRanking)) return table(rows);
  return rows.map((row, index) => [
    rows.length > 1 && element("h3", {}, `Record ${index + 1}`),
    Object.entries(row).map(([name, value]) => (isRanking(value) ? bars(value) : quiet(`${name}: ${summary(value)}`))),
  ]);
}

function part(share, kind = null) {
  const made = element("i", { class: kind });
  made.style.width = `${100 * share}%`;
  return made;
}

function bars(ranking) {
  const shown = ranking.slice(0, MOST_BARS);
  const scores = shown.map((item) => item.score).filter(Number.isFinite);
  const low = Math.min(0, ...scores), high = Math.max(1, ...scores);
  return [
    element("div", { class: "bars" }, shown.map(({ label, score }) => [
      element("span", {}, summary(label)),
      element("div", { class: "track" }, part((score - low) / (high - low))),
      element("span", {}, summary(score)),
    ])),
    ranking.length > MOST_BARS && quiet(`${ranking.length - MOST_BARS} more classes are in the download.`),
  ];
}

function table(rows) {
  const names = Object.keys(rows[0]);
  const line = (tag, cells) => element("tr", {}, cells.map((text) => element(tag, {}, text)));
  return [
    element("div", { class: "scroll", tabindex: 0 }, element("table", {},
      element("thead", {}, line("th", names)),
      element("tbody", {}, rows.slice(0, MOST_ROWS).map((row) => line("td", names.map((name) => cell(row[name]))))))),
    rows.length > MOST_ROWS && quiet(`These are the first ${MOST_ROWS} of ${rows.length} rows. The download has them all.`),
  ];
}

// A rounded price or count would look exact, so only the numbers in lists are shortened.
const cell = (value) => (typeof value === "number" ? String(value) : summary(value));

function summary(value) {
  if (typeof value === "number") return String(Math.abs(value) >= 1000 ? value : Number(value.toPrecision(5)));
  if (isRanking(value)) return value.slice(0, 3).map((item) => `${item.label} ${summary(item.score)}`).join(", ");
  if (!Array.isArray(value)) {
    const text = typeof value === "string" ? value : stringify(value ?? null);
    return text.length > 500 ? `${text.slice(0, 500)} …` : text;
  }
  const values = value.flat(Infinity);
  if (values.length <= MOST_VALUES) return `[${value.map(summary).join(", ")}]`;
  const shape = [];
  for (let level = value; Array.isArray(level); level = level[0]) shape.push(level.length);
  const first = `${shape.join(" × ")} values: ${values.slice(0, 4).map(summary).join(", ")}, …`;
  if (!values.every((each) => typeof each === "number")) return first;
  const [least, most, sum] = [Math.min, Math.max, (a, b) => a + b].map((pick) => values.reduce((a, b) => pick(a, b)));
  return `${first} (min ${summary(least)}, mean ${summary(sum / values.length)}, max ${summary(most)})`;
}

function cells(name, value) {
  if (value === null || typeof value !== "object") return [[name, value]];
  return Object.entries(value).flatMap(([key, item]) => cells(`${name}_${key}`, item));
}

// A spreadsheet would run a text that starts like a formula.
function quoted(value) {
  if (typeof value !== "string") return String(value ?? "");
  return `"${value.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
}

function csv(rows) {
  const flat = rows.map((row) => new Map(Object.entries(row).flatMap(([name, value]) => cells(name, value))));
  const names = [...new Set(flat.flatMap((row) => [...row.keys()]))];
  return [names, ...flat.map((row) => names.map((name) => row.get(name)))].map((line) => `${line.map(quoted).join(",")}\r\n`).join("");
}

function timing(headers, milliseconds) {
  const stages = [...(headers.get("Server-Timing") ?? "").matchAll(/(\w+);dur=([\d.]+)/g)].map(([, name, time]) => [name, Number(time)]);
  const total = stages.reduce((sum, [, time]) => sum + time, 0);
  const version = headers.get("X-Amzn-SageMaker-Custom-Attributes")?.match(/tfs-model-version=(\d+)/)?.[1];
  return element("div", { class: "timing" },
    quiet(version && `Version ${version} answered. `, `It took ${total.toFixed(1)} ms in the server, and ${milliseconds.toFixed(0)} ms in all.`),
    element("div", { class: "track" }, stages.map(([name, time]) => part(time / total, name))),
    element("div", { class: "row quiet" }, stages.map(([name, time]) =>
      element("span", {}, element("i", { class: `dot ${name}` }), `${name} ${time.toFixed(2)} ms`))));
}
