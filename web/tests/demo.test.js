/** The demo, used as a visitor would. The tests share one page, in order. */

import assert from "node:assert/strict";
import fs from "node:fs";
import { afterEach, test } from "node:test";
import { builtInWeights, normalValues } from "../dist/demo/work/data.js";
import { DIST, serve, visit } from "./browser.js";
import { native, readSafetensors, scratch, writeSafetensors } from "./files.js";

const url = await serve(DIST);
const page = await visit(url);
afterEach(page.assertQuiet);

/** Waits until nothing is running, and gives what the page then says. */
async function ending(on = page) {
  await on.locator("#status", { hasText: /^(Done|Stopped|Cancelled)\.$/ }).waitFor();
  return (await on.innerText("#status")) + ((await on.isVisible("#problem")) ? await on.innerText("#problem") : "");
}

async function results() {
  const [download] = await Promise.all([page.waitForEvent("download"), page.press("#download", "Enter")]);
  return JSON.parse(fs.readFileSync(await download.path()));
}

/** Each format's error must be what the native library's weights give, in f64. */
function assertErrors({ layer: { n, k }, formats }, values) {
  const activations = normalValues(16 * k, 4);
  const product = (weights) =>
    Array.from({ length: 16 * n }, (_, at) => {
      const row = activations.subarray(k * Math.floor(at / n)).subarray(0, k);
      return row.reduce((sum, value, col) => sum + value * weights[k * (at % n) + col], 0);
    });
  const exact = product(values);
  const file = writeSafetensors("layer.safetensors", { w: { dtype: "F32", shape: [n, k], values } });
  assert.equal(formats.length, 8);
  for (const { format, error } of formats) {
    const { w } = readSafetensors(native("dequantize", native("quantize", file, "--format", format)));
    const differences = product(new Float32Array(w.buffer)).map((value, at) => value - exact[at]);
    const expected = Math.hypot(...differences) / Math.hypot(...exact);
    assert.ok(Math.abs(error / expected - 1) < 0.01, `${format} has an error of ${error}, not ${expected}`);
  }
}

test("the default run shows the adapter, right errors, a heat map, a plan and the cast", async () => {
  assert.equal(await ending(), "Done.");
  assert.match(await page.innerText("#adapter"), /swiftshader.*Kernel tier: 2 \(subgroups.*software/i);
  const found = await results();
  assertErrors(found, builtInWeights(found.layer.n, found.layer.k));
  assert.deepEqual(
    found.formats.map(({ bitsPerWeight }) => bitsPerWeight.toFixed(2)),
    ["16.00", "8.06", "8.00", "8.25", "4.75", "4.50", "4.25", "4.13"],
  );
  for (const [row, { format, bitsPerWeight, error, decode, prefill }] of found.formats.entries()) {
    const cells = await page.locator("#table tr").nth(row).locator("th, td").allInnerTexts();
    assert.deepEqual(cells.slice(0, 2), [format, bitsPerWeight.toFixed(2)]);
    assert.equal(parseFloat(cells[2]), Number((100 * error).toPrecision(2)));
    assert.ok(decode.m === 1 && prefill.m > 1 && decode.seconds > 0 && prefill.seconds > 0);
  }
  assert.equal(await page.locator(".bar").count(), 3 * 8);
  assert.equal(found.cast.bytes, found.cast.shape[0] * found.cast.shape[1] * (2 + 2 * (33 / 32)));
  assert.match(await page.innerText("#cast-figure"), /^[\d.]+ GB\/s$/);
  const colours = await page.$eval("#heat", (canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return new Set(new Uint32Array(data.buffer)).size;
  });
  assert.ok(colours > 100, `the heat map has ${colours} colours`);
  for (const phase of ["decode", "prefill"]) {
    await page.selectOption("#phase", phase);
    const [rows, cols] = found.formats.at(-1)[phase].plan.block.split("x");
    assert.match(await page.innerText("#tiling-caption"), new RegExp(`writes ${rows} × ${cols} outputs`));
    assert.doesNotMatch(await page.innerHTML("#detail"), /NaN|undefined/);
  }
});

test("it fits a desktop and a phone, in light and dark", async () => {
  const backgrounds = new Set();
  await page.click("h1");
  for (const [width, colorScheme] of [1100, 360].flatMap((width) => ["light", "dark"].map((each) => [width, each]))) {
    await page.setViewportSize({ width, height: 800 });
    await page.emulateMedia({ colorScheme });
    const overflows = (all) => all.map((each) => each.scrollWidth - each.clientWidth);
    backgrounds.add(await page.$eval("body", (body) => getComputedStyle(body).backgroundColor));
    if (process.env.SCREENSHOTS) {
      await page.screenshot({ path: `${process.env.SCREENSHOTS}/${width}-${colorScheme}.png`, fullPage: true });
    }
    assert.deepEqual(await page.$$eval("html, .scroll", overflows), [0, 0]);
  }
  assert.equal(backgrounds.size, 2);
});

// It has the built-in layer's shape, so that no kernel is compiled again.
test("a layer at the end of a 6 GB file is compared, and its name stays text", async () => {
  const [name, values] = ['<img src="x" onerror="document.title=1">', normalValues(256 * 512, 7)];
  const file = writeSafetensors("large.safetensors", {
    "<b>embed</b>": { dtype: "BF16", shape: [750_000, 4000], hole: 6e9 },
    [name]: { dtype: "F32", shape: [256, 512], values },
  });
  await page.setInputFiles("#file", file);
  assert.equal(await ending(), "Done.");
  const found = await results();
  assert.deepEqual([found.layer.name, found.layer.n, found.layer.k], [name, 256, 512]);
  assertErrors(found, values);
  assert.ok((await page.innerText("#subject")).startsWith(name));
  assert.equal(await page.locator("img, b").count(), 0);

  await page.selectOption("#layer", { index: 1 });
  await page.press("#compare", "Enter");
  assert.match(await ending(), /^Stopped.*all zeros.*another layer/s);
});

test("a wrong file gets its cause and a remedy", async () => {
  const bias = { dtype: "F32", shape: [64], values: new Float32Array(64) };
  const whole = fs.readFileSync(writeSafetensors("vector.safetensors", { bias }));
  const files = [
    [whole.subarray(0, -1), /truncated/],
    [whole, /no f32, f16 or bf16 matrix/],
    [Buffer.from(whole).fill("<", 12, 20), /header/],
    ["<html>404: there is no such model</html>", /neither a safetensors/],
  ];
  for (const [index, [bytes, cause]] of files.entries()) {
    fs.writeFileSync(scratch(`wrong-${index}`), bytes);
    await page.setInputFiles("#file", scratch(`wrong-${index}`));
    const said = await ending();
    assert.match(said, cause);
    assert.match(said, /Choose a whole \.safetensors file/);
  }
});

test("the conformance sample passes until it is cancelled from the keyboard", async () => {
  await page.press("#check", "Enter");
  await page
    .locator("#check-figure", { hasText: /^[2-9]\d passed|[1-9]\d* failed/ })
    .or(page.getByText("Done."))
    .waitFor();
  if (await page.isVisible("#cancel")) await page.press("#cancel", "Enter");
  assert.match(await ending(), /^(Cancelled|Done)\.$/);
  assert.equal(await page.innerText("#check-failures"), "");
  assert.match(await page.innerText("#check-note"), /bytes equal the CPU's in ([1-9]\d*) of \1 cases/);
});

test("a lost device is reported, and the next run opens another", async () => {
  await page.press("#cast", "Enter");
  assert.equal(await ending(), "Done.");
  await page
    .workers()
    .at(-1)
    .evaluate(() => {
      const { createCommandEncoder } = GPUDevice.prototype;
      GPUDevice.prototype.createCommandEncoder = function (options) {
        this.destroy();
        return createCommandEncoder.call(this, options);
      };
    });
  await page.press("#cast", "Enter");
  assert.match(await ending(), /^Stopped.*GPU.*Start again/s);
  await page.press("#cast", "Enter");
  assert.equal(await ending(), "Done.");
});

for (const [lack, script, cause] of [
  ["WebGPU", "delete WorkerNavigator.prototype.gpu;", /no WebGPU here/],
  ["an adapter", "GPU.prototype.requestAdapter = async () => null;", /no adapter/],
]) {
  test(`a browser without ${lack} is told what to do`, async () => {
    const body = script + fs.readFileSync(`${DIST}/demo/work/worker.js`, "utf8");
    const bare = await visit(url, (context) =>
      context.route("**/worker.js", (route) => route.fulfill({ contentType: "text/javascript", body })),
    );
    const said = await ending(bare);
    assert.match(said, cause);
    assert.match(said, /Open this page in a current/);
    assert.equal(await bare.isVisible("#main"), false);
    bare.assertQuiet();
  });
}
