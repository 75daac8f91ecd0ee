// Run a graph model with TF.js: node predict.js MODEL_DIR DTYPE < inputs.json > outputs.json
const fs = require("fs");
const path = require("path");
const tf = require("@tensorflow/tfjs");

async function main([folder, dtype]) {
  const json = JSON.parse(fs.readFileSync(path.join(folder, "model.json"), "utf8"));
  const groups = json.weightsManifest;
  const bytes = Buffer.concat(groups.flatMap((g) => g.paths.map((p) => fs.readFileSync(path.join(folder, p)))));
  const weightData = bytes.buffer.slice(bytes.byteOffset, bytes.byteOffset + bytes.length);
  const weightSpecs = groups.flatMap((group) => group.weights);
  const model = await tf.loadGraphModel({ load: async () => ({ ...json, weightSpecs, weightData }) });
  const declared = Object.entries(model.modelSignature.outputs);
  const input = tf.tensor(JSON.parse(fs.readFileSync(0, "utf8")), undefined, dtype);
  const tensors = await model.executeAsync(input, declared.map(([, entry]) => entry.name.replace(/:0$/, "")));
  const outputs = declared.map(([key], index) => [key.replace(/:0$/, ""), tensors[index].arraySync()]);
  process.stdout.write(JSON.stringify(Object.fromEntries(outputs)));
}

main(process.argv.slice(2));
