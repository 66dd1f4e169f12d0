/** What `npm pack` ships, installed in an app outside the checkout. */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { build } from "vite";
import { DIST, serve, visit } from "./browser.js";
import { scratch } from "./files.js";

const local = (path) => fileURLToPath(new URL(path, import.meta.url));
const app = scratch("app");
const inApp = (command, ...words) => execFileSync(command, words, { cwd: app, encoding: "utf8" }).trim();

fs.cpSync(local("app"), app, { recursive: true });
inApp("npm", "install", "--offline", "--no-audit", "--silent", `./${inApp("npm", "pack", "--silent", DIST)}`);

test("the wasm is at most 700 KB gzipped", () => {
  const { length } = gzipSync(fs.readFileSync(`${app}/node_modules/tilemul/lib/wasm/tilemul_bg.wasm`));
  assert.ok(length <= 700_000, `it is ${length} bytes`);
});

test("Node imports it, and is told that it has no WebGPU", () => {
  const script = `
    import fs from "node:fs";
    import { Device, init } from "tilemul";
    await init(fs.readFileSync(new URL(import.meta.resolve("tilemul/tilemul.wasm"))));
    console.log(await Device.open().catch((error) => error.kind));`;
  assert.equal(inApp(process.execPath, "--input-type=module", "--eval", script), "Unavailable");
});

test("the examples of the manual and the README type-check, and run from a Vite build in a page and in a Worker", async () => {
  const [, chat] = fs.readFileSync(`${DIST}/README.md`, "utf8").match(/```ts\n(import \{ Model.*?)```/s);
  fs.writeFileSync(`${app}/chat.ts`, chat);
  for (const [name, page] of Object.entries({ example: `${DIST}/README.md`, readme: local("../../README.md") })) {
    const [, example] = fs.readFileSync(page, "utf8").match(/```ts\n(import \{ Device.*?)```/s);
    fs.writeFileSync(`${app}/${name}.ts`, `${example}\nexport { values };\n`);
  }
  inApp(process.execPath, local("../node_modules/typescript/bin/tsc"));
  await build({ root: app, configFile: false, logLevel: "error", worker: { format: "es" } });
  const page = await visit(await serve(`${app}/dist`));
  assert.equal(await page.innerText("output:not(:empty)"), "128,128 in the page, 128,128 in a Worker");
  page.assertQuiet();
});
