// The list of models, and which of them is open. Every URL is relative, to suit a path prefix.

import { element, quiet } from "./dom.js";
import { parse } from "./json.js";
import { badges, modelView, versionText } from "./model.js";
import { errorText } from "./replies.js";

const REFRESH_SECONDS = 10;
const [health, search, list, count, more, main] =
  ["health", "search", "models", "count", "more", "main"].map((id) => document.getElementById(id));
let listing = { models: [] };
let pages = 1;
let latest = 0;
let opened = new AbortController();

async function get(path, signal) {
  const response = await fetch(path, { signal });
  if (!response.ok) throw new Error(await errorText(response));
  return parse(await response.text());
}

const chosenName = () => new URLSearchParams(location.hash.slice(1)).get("model");

async function refresh() {
  const turn = ++latest;
  try {
    const models = [];
    let page;
    do {
      page = await get(`inspect?${new URLSearchParams({ search: search.value, after: models.at(-1)?.name ?? "" })}`);
      models.push(...page.models);
    } while (page.has_more && models.length < pages * page.models.length);
    if (turn !== latest) return;
    const before = listing;
    listing = { ...page, models };
    showHealth(page.problem);
    // Drawing it again would take the keyboard's focus away.
    if (String(models.map(signatureOf)) !== String(before.models.map(signatureOf))) drawList();
    const [was, is] = [before, listing].map((each) => each.models.find((model) => model.name === chosenName()));
    if (was?.version_numbers && is?.version_numbers && versionsOf(was) !== versionsOf(is)) open();
    count.textContent = page.has_more || !models.length ? `${models.length} of ${page.count} models` : "";
    more.hidden = !page.has_more;
  } catch (cause) {
    showHealth(cause.message);
  }
}

const versionsOf = (model) => String(model.version_numbers.map((version) => versionText(model, version)));
const signatureOf = (model) => item(model).textContent;

function showHealth(problem) {
  health.textContent = problem ?? "ready";
  health.className = `badge ${problem ? "bad" : "good"}`;
}

function item(model) {
  return element("li", {}, element("a", { href: `#${new URLSearchParams({ model: model.name })}` },
    element("div", { class: "row" }, element("strong", {}, model.name), badges(model)),
    model.version_numbers?.map((version) => element("span", { class: "quiet" }, versionText(model, version)))));
}

function drawList() {
  const focused = list.contains(document.activeElement) && document.activeElement.hash;
  list.replaceChildren(...listing.models.map(item));
  [...list.querySelectorAll("a")].find((link) => link.hash === focused)?.focus();
  markChosen();
}

function markChosen() {
  list.querySelectorAll("a").forEach((link, index) => {
    if (listing.models[index].name === chosenName()) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  });
}

async function open() {
  opened.abort();
  const { signal } = (opened = new AbortController());
  const name = chosenName();
  markChosen();
  main.replaceChildren(quiet(name === null ? "Choose a model. One that is not loaded yet is loaded when you open it." : "Loading …"));
  if (name === null) return;
  try {
    const model = await get(`inspect/${encodeURIComponent(name)}`, signal);
    main.replaceChildren(...modelView(model, name === listing.default_model, signal));
    document.title = `${name} · sagemaker-tfs`;
    await refresh();
  } catch (cause) {
    if (!signal.aborted) main.replaceChildren(element("p", { class: "error", role: "alert" }, cause.message));
  }
}

search.addEventListener("input", () => { pages = 1; refresh(); });
more.addEventListener("click", () => { pages += 1; refresh(); });
addEventListener("hashchange", open);
setInterval(() => document.hidden || refresh(), 1000 * REFRESH_SECONDS);
await refresh();
const ready = listing.models.filter((model) => model.state === "ready");
const first = ready.find((model) => model.name === listing.default_model) ?? ready[0];
if (chosenName() === null && first) history.replaceState(null, "", `#${new URLSearchParams({ model: first.name })}`);
await open();
