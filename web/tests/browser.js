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
export async function visit(url, beforeLoading = async () => {}, otherOrigins = []) {
  const context = await browser.newContext();
  context.setDefaultTimeout(Number(process.env.PATIENCE_MS ?? 300_000));
  const complaints = [];
  context.on("weberror", (thrown) => complaints.push(String(thrown.error())));
  context.on("console", (message) => /error|warning/.test(message.type()) && complaints.push(message.text()));
  context.on("request", (request) => {
    const isExpected = [new URL(url).origin, ...otherOrigins].includes(new URL(request.url()).origin);
    if (!isExpected) complaints.push(`a request for ${request.url()}`);
  });
  await beforeLoading(context);
  const page = await context.newPage();
  await page.goto(url);
  return Object.assign(page, { assertQuiet: () => assert.deepEqual(complaints.splice(0), []) });
}

/** Drags files and folders from the desktop onto the page. */
export async function drop(page, files) {
  const session = await page.context().newCDPSession(page);
  const data = { items: [], files, dragOperationsMask: 1 };
  for (const type of ["dragEnter", "dragOver", "drop"]) {
    await session.send("Input.dispatchDragEvent", { type, x: 100, y: 200, data });
  }
}

/** The newest worker's device is destroyed at its next call. */
export function loseWorkersDevice(page) {
  const worker = page.workers().at(-1);
  return worker.evaluate(() => {
    const { createCommandEncoder } = GPUDevice.prototype;
    GPUDevice.prototype.createCommandEncoder = function (options) {
      this.destroy();
      return createCommandEncoder.call(this, options);
    };
  });
}

/** Checks that nothing sticks out on a desktop or a phone, in light or dark. It leaves the page at a phone's size. */
export async function assertFits(page, name) {
  const backgrounds = new Set();
  for (const [width, colorScheme] of [1100, 360].flatMap((width) => ["light", "dark"].map((each) => [width, each]))) {
    await page.setViewportSize({ width, height: 720 });
    await page.emulateMedia({ colorScheme });
    const overflows = (all) => all.map((each) => each.scrollWidth - each.clientWidth);
    backgrounds.add(await page.$eval("body", (body) => getComputedStyle(body).backgroundColor));
    if (process.env.SCREENSHOTS) {
      await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${width}-${colorScheme}.png`, fullPage: true });
    }
    assert.deepEqual(await page.$$eval("html, .scroll", overflows), [0, 0]);
  }
  assert.equal(backgrounds.size, 2);
}
