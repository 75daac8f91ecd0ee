// The same call as curl, Python's requests and boto3.

import { button, element, tabs } from "./dom.js";

export const ATTRIBUTES = "X-Amzn-SageMaker-Custom-Attributes";
const LONGEST_BODY = 2000;
const shell = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const python = JSON.stringify; // A JSON string is a Python string too.

// A call has a `url`, `headers`, `body` (text, a file, or null before one is chosen) and maybe a `target`.
function write({ url, headers, body, target }) {
  const isInline = typeof body === "string" && body.length <= LONGEST_BODY;
  const file = body?.name ?? "request-body";
  const data = isInline ? `${python(body)}.encode()` : `open(${python(file)}, "rb").read()`;
  const pairs = Object.entries(headers);
  const options = [
    ["EndpointName", "my-endpoint"], ["TargetModel", target],
    ["ContentType", headers["Content-Type"]], ["CustomAttributes", headers[ATTRIBUTES]],
  ].filter(([, value]) => value);
  return {
    curl: [
      `curl ${shell(url)}`,
      ...pairs.map(([name, value]) => `-H ${shell(`${name}: ${value}`)}`),
      isInline ? `--data-raw ${shell(body)}` : `--data-binary ${shell(`@./${file}`)}`,
    ].join(" \\\n  "),
    Python: [
      "import requests\n", "reply = requests.post(", `    ${python(url)},`,
      `    headers={${pairs.map((pair) => pair.map((text) => python(text)).join(": ")).join(", ")}},`,
      `    data=${data},`, ")", "print(reply.text)",
    ].join("\n"),
    boto3: [
      "import boto3\n", "# For a SageMaker endpoint, leave out endpoint_url and give its name below.",
      `client = boto3.client("sagemaker-runtime", endpoint_url=${python(new URL(".", location).href.slice(0, -1))})`,
      "reply = client.invoke_endpoint(", ...options.map(([name, value]) => `    ${name}=${python(value)},`),
      `    Body=${data},`, ")", 'print(reply["Body"].read().decode())',
    ].join("\n"),
  };
}

export function snippets() {
  const panels = ["curl", "Python", "boto3"].map((title) => ({ title, view: element("pre", { tabindex: 0 }) }));
  const choice = tabs(panels);
  const status = element("span", { class: "quiet", role: "status" });

  async function copy() {
    getSelection().selectAllChildren(choice.chosen.view);
    try {
      await navigator.clipboard.writeText(choice.chosen.view.textContent);
      status.textContent = "Copied.";
    } catch { // A page that did not come over HTTPS or from localhost has no clipboard.
      status.textContent = "It is selected. Press Ctrl-C to copy it.";
    }
  }

  return {
    view: [choice.view, element("div", { class: "row" }, button("Copy", copy), status)],
    show(call) {
      const texts = write(call);
      for (const panel of panels) panel.view.textContent = texts[panel.title];
      status.textContent = "";
    },
  };
}
