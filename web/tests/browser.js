/** Headless Chromium on its software adapter, and pages served from a folder on loopback. */

import assert from "node:assert/strict";
import { after } from "node:test";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";
import { preview } from "vite";

export const DIST = fileURLToPath(new URL("../dist", import.meta.url));

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium",
  args: [
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});
const servers = [];
after(() => Promise.all([browser, ...servers].map((each) => each.close())));

/** Gives the address at which the folder is served. */
export async function serve(outDir) {
  const options = { configFile: false, logLevel: "silent", appType: "mpa", build: { outDir } };
  servers.push(await preview({ ...options, preview: { host: "127.0.0.1", port: 0 } }));
  return servers.at(-1).resolvedUrls.local[0];
}

/** A page at `url`. Its `assertQuiet` fails if it has logged a problem or asked another origin for anything. */
export async function visit(url, beforeLoading = async () => {}) {
  const context = await browser.newContext();
  context.setDefaultTimeout(300_000);
  const complaints = [];
  context.on("weberror", (thrown) => complaints.push(String(thrown.error())));
  context.on("console", (message) => /error|warning/.test(message.type()) && complaints.push(message.text()));
  context.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(url).origin) complaints.push(`a request for ${request.url()}`);
  });
  await beforeLoading(context);
  const page = await context.newPage();
  await page.goto(url);
  return Object.assign(page, { assertQuiet: () => assert.deepEqual(complaints.splice(0), []) });
}
