// Classify digits in WebAssembly: node digits.js MODEL < IMAGES
// Each line in holds the 64 pixels of an image, and each line out the probabilities of the ten digits.

import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";

const PIXELS = 64;

// This runs as it is in a browser or on a phone, where `model` may be a URL.
async function classify(model, pixels) {
  const session = await ort.InferenceSession.create(model, { executionProviders: ["wasm"] });
  const images = new ort.Tensor("float32", pixels, [pixels.length / PIXELS, PIXELS]);
  const { probabilities } = await session.run({ images });
  const [count, classes] = probabilities.dims;
  return Array.from({ length: count }, (_, row) => probabilities.data.slice(row * classes, (row + 1) * classes));
}

const pixels = Float32Array.from(readFileSync(0, "utf8").split(/\s+/).filter(Boolean), Number);
if (process.argv.length !== 3 || pixels.length % PIXELS || pixels.some(Number.isNaN)) {
  console.error(`usage: node digits.js MODEL < IMAGES, with ${PIXELS} numbers for each image`);
  process.exit(2);
}
ort.env.wasm.numThreads = 1;
for (const row of await classify(readFileSync(process.argv[2]), pixels)) console.log(row.join(" "));
