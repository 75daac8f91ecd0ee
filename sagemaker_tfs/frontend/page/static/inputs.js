// The ways to enter a request. Each has a `title`, a `view`, and `read`, which gives its body and type.

import { element, quiet } from "./dom.js";
import { stringify } from "./json.js";

const JSON_TYPE = "application/json";
const LITERAL = /^(-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?|true|false|NaN|-?Infinity)$/;
const BY_SUFFIX = {
  csv: "text/csv", tsv: "text/csv", json: JSON_TYPE, jsonl: "application/jsonlines",
  ndjson: "application/jsonlines", npy: "application/x-npy", npz: "application/x-npz",
  parquet: "application/x-parquet", arrow: "application/vnd.apache.arrow.file",
  tfrecord: "application/x-tfrecord", txt: "text/plain",
};

export function inputsFor(contract, hasScript) {
  const suited = { table: form, text: form, image: upload, file: upload }[contract.kind];
  if (hasScript) return [raw(contract, true), upload({})];
  if (!suited) return [raw(contract), upload({})];
  return suited === upload ? [upload(contract), raw(contract)] : [form(contract), upload({}), raw(contract)];
}

// Numbers go as they were typed, so that long ids keep their digits. The server words any error.
function literal(text, field) {
  if (field.dtype === "string") return JSON.stringify(text);
  const number = text.trim().replace(/^\+/, "").replace(/^(-?)\./, "$10.").replace(/^(-?)0+(?=\d)/, "$1").replace(/\.$/, "");
  if (!number) return "null";
  return LITERAL.test(number) ? number : JSON.stringify(text);
}

function entry(field, isText) {
  const size = field.shape.length ? field.shape[0] : 1;
  const isList = size < 0;
  const zero = { string: isText && field.required ? "a sample text" : "", bool: "false" }[field.dtype] ?? "0";
  const boxes = Array.from({ length: isList ? 1 : size }, () => {
    const box = element(isText && field.required ? "textarea" : "input", { autocomplete: "off" });
    box.value = field.required ? zero : "";
    return box;
  });
  const hint = [isList ? "commas between values" : !isText && field.dtype, !field.required && "optional"];
  return {
    name: field.name,
    labels: boxes.map((box, index) =>
      element("label", {}, size > 1 ? `${field.name}[${index}]` : field.name,
        element("small", {}, hint.filter(Boolean).join(", ")), box)),
    isLeftOut: () => !field.required && boxes.every((box) => !box.value),
    json() {
      if (isList && !boxes[0].value.trim()) return "[]";
      const texts = isList ? boxes[0].value.split(",").map((text) => text.trim()) : boxes.map((box) => box.value);
      const values = texts.map((text) => literal(text, field));
      return field.shape.length ? `[${values.join(", ")}]` : values[0];
    },
  };
}

function form(contract) {
  const isText = contract.kind === "text";
  const entries = contract.fields.map((field) => entry(field, isText));
  return {
    title: isText ? "Text" : "Form",
    view: element("div", { class: isText ? null : "fields" }, entries.map((each) => each.labels)),
    read() {
      const members = entries.filter((each) => !each.isLeftOut()).map((each) => `${JSON.stringify(each.name)}: ${each.json()}`);
      const record = contract.is_bare ? entries[0].json() : `{${members.join(", ")}}`;
      return { type: JSON_TYPE, body: `{"instances": [${record}]}` };
    },
  };
}

function upload({ kind }) {
  const isImage = kind === "image";
  const picker = element("input", { type: "file", accept: isImage && "image/*", onchange: show });
  const preview = element("img", { alt: "The chosen image", hidden: true, onerror: () => (preview.hidden = true) });
  const type = element("input", { value: isImage ? "image/png" : "text/csv" });
  const zone = element("label", {
    class: "drop",
    ondragover(event) { event.preventDefault(); zone.classList.add("over"); },
    ondragleave: () => zone.classList.remove("over"),
    ondrop(event) {
      event.preventDefault();
      zone.classList.remove("over");
      picker.files = event.dataTransfer.files;
      picker.dispatchEvent(new Event("change", { bubbles: true }));
    },
  }, preview, element("div", {}, `Drop ${isImage ? "an image" : "a file"} here, or choose one.`), picker);

  function show() {
    const [file] = picker.files;
    if (!file) return;
    const suffix = file.name.split(".").pop().toLowerCase();
    type.value = (!kind && Object.hasOwn(BY_SUFFIX, suffix) && BY_SUFFIX[suffix]) || file.type || "application/octet-stream";
    URL.revokeObjectURL(preview.src);
    preview.hidden = !file.type.startsWith("image/");
    if (!preview.hidden) preview.src = URL.createObjectURL(file);
  }

  return {
    title: isImage ? "Image" : "File",
    view: element("div", {}, zone, element("label", {}, "Content type", type)),
    read: () => ({ type: type.value, body: picker.files[0] ?? null }),
  };
}

// The server leaves out an example that would be long.
function zeros(field) {
  const zero = { string: "", bool: false }[field.dtype] ?? 0;
  return field.example_shape.reduceRight((inner, size) => Array(size).fill(inner), zero);
}

function example(contract) {
  if (contract.example) return contract.example;
  if (contract.kind === "file") return { instances: [{ b64: "PUT THE FILE'S BASE64 HERE" }] };
  const values = Object.fromEntries(contract.fields.map((field) => [field.name, zeros(field)]));
  const record = contract.is_bare ? Object.values(values)[0] : values;
  return contract.has_records ? { instances: [record] } : { inputs: contract.fields.length ? record : [] };
}

function raw(contract, hasScript = false) {
  const editor = element("textarea", { class: "code", rows: 8, spellcheck: "false" });
  const type = element("input", { value: JSON_TYPE });
  editor.value = stringify(example(contract));
  return {
    title: "Raw",
    view: element("div", {},
      hasScript && quiet("A script decides what this model takes. The example suits the model behind it."),
      element("label", {}, "Body", editor), element("label", {}, "Content type", type)),
    read: () => ({ type: type.value, body: editor.value }),
  };
}
