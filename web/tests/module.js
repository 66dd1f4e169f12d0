/** A blank page that has loaded the module, with a `device`, and ways to make and read small tensors. */

import assert from "node:assert/strict";
import { DIST, serve, visit } from "./browser.js";

export async function blankPage() {
  const blank = { contentType: "text/html", body: '<link rel="icon" href="data:,">' };
  return visit(await serve(DIST), (context) => context.route(/\/$/, (route) => route.fulfill(blank)));
}

export async function pageWithDevice() {
  const page = await blankPage();
  await page.evaluate(async () => {
    globalThis.tilemul = await import("/lib/index.js");
    globalThis.beforeInit = await tilemul.Device.open().catch((error) => error.message);
    await tilemul.init();
    globalThis.device = await tilemul.Device.open();
    globalThis.matrix = (...rows) => device.upload(Float32Array.from(rows.flat()), [rows.length, rows[0].length]);
    globalThis.indices = (...values) => device.upload(Int32Array.from(values), [1, values.length], "i32");
    globalThis.read = async (tensor) => [...(await tensor.read())];
  });
  return page;
}

export function assertClose(found, expected) {
  const isClose = (value, at) => Math.abs(found[at] - value) <= 2e-3 * Math.max(1, Math.abs(value));
  assert.ok(found.length === expected.length && expected.every(isClose), `${found} is not ${expected}`);
}

/** Each is a call to make in the page, its message, and its kind unless that is `InvalidInput`. */
export async function assertRefused(page, calls) {
  for (const [call, message, kind = "InvalidInput"] of calls) {
    const describe = (error) => ({ isError: error instanceof Error, kind: error.kind, message: error.message });
    const thrown = await page.evaluate(`Promise.resolve().then(${call}).then(() => ({}), ${describe})`);
    assert.match(String(thrown.message), message, `${call}: ${thrown.message}`);
    assert.deepEqual([thrown.isError, thrown.kind], [true, kind], `${call}: ${thrown.message}`);
  }
}
