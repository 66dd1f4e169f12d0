/** Safetensors files without the library, and the native command to compare with. */

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { after } from "node:test";
import { fileURLToPath } from "node:url";

const COMMAND = process.env.TILEMUL ?? fileURLToPath(new URL("../../target/debug/tilemul", import.meta.url));

const folder = fs.mkdtempSync(path.join(os.tmpdir(), "tilemul-web-"));
after(() => fs.rmSync(folder, { recursive: true }));

export function scratch(name) {
  return path.join(folder, name);
}

/** The folder of a model that another tool has quantized. */
export function sample(name) {
  return fileURLToPath(new URL(`../../tests/data/imports/${name}`, import.meta.url));
}

/** The folder of a GPTQ model whose `down_proj` is stored rotated. */
export function rotatedSample() {
  const rotated = scratch("gptq-rotation");
  fs.cpSync(sample("gptq-v1"), rotated, { recursive: true });
  const settings = path.join(rotated, "quantize_config.json");
  fs.writeFileSync(settings, JSON.stringify({ ...JSON.parse(fs.readFileSync(settings)), rotation: "hadamard" }));
  return rotated;
}

export function filesIn(model) {
  return fs.readdirSync(model).map((name) => path.join(model, name));
}

/** Each tensor has a `dtype`, a `shape`, and either `values` or the size of a `hole` that takes no disk space. */
export function writeSafetensors(name, tensors) {
  const header = {};
  let end = 0;
  for (const [key, { dtype, shape, values, hole }] of Object.entries(tensors)) {
    header[key] = { dtype, shape, data_offsets: [end, (end += hole ?? values.byteLength)] };
  }
  const json = Buffer.from(JSON.stringify(header));
  const start = Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(json.length)).buffer), json]);
  const file = fs.openSync(scratch(name), "w");
  fs.writeSync(file, start);
  fs.ftruncateSync(file, start.length + end);
  for (const [key, { values }] of Object.entries(tensors)) {
    if (values) fs.writeSync(file, values, 0, values.byteLength, start.length + header[key].data_offsets[0]);
  }
  fs.closeSync(file);
  return scratch(name);
}

/** A GGUF file of one Q8_0 matrix. `scaleOf` gives the f16 bits of a block's scale. */
export function writeQ8Gguf(name, [rows, cols], codes, scaleOf) {
  const bytes = (Type, ...values) => Buffer.from(Type.from(values, Type === BigUint64Array ? BigInt : Number).buffer);
  const counts = [Buffer.from("GGUF"), bytes(Uint32Array, 3), bytes(BigUint64Array, 1, 0)];
  const label = [bytes(BigUint64Array, 1), Buffer.from("w")];
  const layout = [bytes(Uint32Array, 2), bytes(BigUint64Array, cols, rows), bytes(Uint32Array, 8, 0, 0)];
  const block = (_, at) => [bytes(Uint16Array, scaleOf(at)), Buffer.from(codes.buffer, 32 * at, 32)];
  const header = Buffer.concat([...counts, ...label, ...layout], 96);
  fs.writeFileSync(scratch(name), Buffer.concat([header, ...Array.from({ length: codes.length / 32 }, block).flat()]));
  return scratch(name);
}

/** The bytes of each tensor. */
export function readSafetensors(file) {
  const bytes = fs.readFileSync(file);
  const start = 8 + Number(bytes.readBigUInt64LE());
  const records = Object.entries(JSON.parse(bytes.subarray(8, start))).filter(([name]) => name !== "__metadata__");
  const bytesOf = ({ data_offsets }) => new Uint8Array(bytes.subarray(start).subarray(...data_offsets));
  return Object.fromEntries(records.map(([name, record]) => [name, bytesOf(record)]));
}

let outputs = 0;

/** Runs a command on the CPU backend, and gives the path of the file that it wrote. */
export function native(...words) {
  const output = scratch(`native-${outputs++}.safetensors`);
  execFileSync(COMMAND, [...words, "--output", output, "--backend", "cpu"], { stdio: "pipe" });
  return output;
}

/** A tiny model with random weights. */
export function tinyModel(name) {
  return fileURLToPath(new URL(`../../tests/data/models/${name}`, import.meta.url));
}

/** What the native command replies, always taking the likeliest token. */
export function nativeReply(model, prompt, tokens) {
  const words = ["run", model, prompt, "--temperature", "0", "--max-tokens", String(tokens), "--backend", "cpu"];
  return execFileSync(COMMAND, words, { encoding: "utf8", stdio: "pipe" });
}
