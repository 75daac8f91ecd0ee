// One model: choose a version and a signature, send a request, and see the reply.

import { liveCharts } from "./charts.js";
import { badge, card, element, quiet, tabs } from "./dom.js";
import { inputsFor } from "./inputs.js";
import { errorText, replyView } from "./replies.js";
import { ATTRIBUTES, snippets } from "./snippets.js";

export function badges(model) {
  return [
    badge(model.state, { ready: "good", restarting: "bad" }[model.state]),
    model.version_numbers && badge(model.batched ? "batched" : "not batched"),
    model.script && badge("script"),
  ];
}

export function versionText(model, version) {
  const labels = Object.keys(model.labels).filter((label) => String(model.labels[label]) === version);
  const total = Object.values(model.traffic).reduce((sum, weight) => sum + weight, 0);
  const share = total ? (model.traffic[version] ?? 0) / total : Number(version === model.usual_version);
  return [`v${version}`, ...labels, `${Number((100 * share).toPrecision(3))}%`].join(" · ");
}

export function modelView(model, isDefault, signal) {
  const versions = element("select", { onchange: chooseVersion }, element("option", { value: "" }, "As traffic is shared"),
    model.version_numbers.map((version) => element("option", { value: version }, versionText(model, version))));
  const signatures = element("select", { onchange: chooseSignature });
  const [facts, entry, error] = [element("div"), element("div"), element("div", { class: "error", role: "alert", hidden: true })];
  const send = element("button", { class: "primary" }, "Send");
  const reply = element("div", { "aria-live": "polite" }, quiet("Send a request to see its reply here."));
  const code = snippets();
  let version, inputs, shownContract;

  function chooseVersion() {
    version = model.versions.find((each) => String(each.version) === (versions.value || model.usual_version));
    const names = version.signatures.map((each) => each.name), before = signatures.value;
    signatures.replaceChildren(...names.map((name) => element("option", { value: name }, name)));
    signatures.value = [before, "serving_default", "default", names[0]].find((name) => names.includes(name));
    chooseSignature();
  }

  function chooseSignature() {
    const signature = version.signatures.find((each) => each.name === signatures.value);
    facts.replaceChildren(quiet(
      signature.stateful && "Each call of this signature changes the model's state. ",
      signature.not_batched && `It is not proved safe to batch: ${signature.not_batched}.`));
    // What was typed stays, so that two versions can be compared.
    if (shownContract !== (shownContract = JSON.stringify(signature.contract))) {
      inputs = tabs(inputsFor(signature.contract, Boolean(model.script)), showCode);
      entry.replaceChildren(...inputs.view);
    }
    showCode();
  }

  function call() {
    const { type, body } = inputs.chosen.read();
    const isUsual = signatures.value === "serving_default" || version.signatures.length === 1;
    const attributes = [
      !isDefault && !model.by_path && `tfs-model-name=${model.name}`,
      versions.value && `tfs-model-version=${versions.value}`,
      !isUsual && `tfs-signature-name=${signatures.value}`,
    ].filter(Boolean).join(",");
    const path = model.by_path ? `models/${encodeURIComponent(model.name)}/invoke` : "invocations";
    const headers = { "Content-Type": type, ...(attributes && { [ATTRIBUTES]: attributes }) };
    return { url: new URL(path, location).href, headers, body, target: model.by_path && model.name };
  }

  function showCode() {
    code.show(call());
  }

  async function submit(event) {
    event.preventDefault();
    if (send.hasAttribute("aria-busy")) return;
    send.setAttribute("aria-busy", "true");
    error.hidden = true;
    try {
      const [{ url, headers, body }, start] = [call(), performance.now()];
      if (body === null) throw new Error("Choose a file first.");
      const response = await fetch(url, { method: "POST", headers, body, signal });
      if (!response.ok) throw new Error(await errorText(response));
      reply.replaceChildren(element("div", {}, await replyView(response, performance.now() - start)));
    } catch (cause) {
      error.textContent = cause.message;
      error.hidden = false;
      reply.replaceChildren(quiet("The request failed."));
    }
    send.removeAttribute("aria-busy");
  }

  chooseVersion();
  return [
    element("div", { class: "wide" },
      element("div", { class: "row" }, element("h1", {}, model.name), badges(model),
        element("label", { class: "push" }, "Version", versions), element("label", {}, "Signature", signatures)),
      facts),
    card("Request", element("form", { onsubmit: submit, oninput: showCode, onchange: showCode }, entry, error, send)),
    card("Reply", reply),
    card("The same call in code", code.view),
    card("Traffic", liveCharts(model, signal)),
  ];
}
