/** The ops between a decoder's matmuls, with each of their options. */

import assert from "node:assert/strict";
import { afterEach, test } from "node:test";
import { assertClose, assertRefused, pageWithDevice } from "./module.js";

const page = await pageWithDevice();
afterEach(page.assertQuiet);

test("a recorded step looks a token up, draws the next and advances, at each replay", async () => {
  const found = await page.evaluate(async () => {
    // Token t is followed by t + 1.
    const table = device.prepare(matrix([0, 9, 0, 0], [0, 0, 9, 0], [0, 0, 0, 9], [9, 0, 0, 0]));
    const [ids, positions, logits] = [
      indices(0),
      device.upload(Uint32Array.of(5), [1, 1], "u32"),
      device.zeros([1, 4]),
    ];
    const step = device.record(() => {
      device.embed(table, ids, { into: logits });
      device.sample(logits, { temperature: 5, topK: 1, seed: 3, positions, advance: true, into: ids });
    });
    const before = await read(ids);
    device.write(ids, Int32Array.of(1));
    [1, 2].forEach(() => step.replay());
    return [before, await read(ids), await read(positions), device.embed(table, ids, { output: "f16" }).format];
  });
  assert.deepEqual(found, [[0], [3], [7], "f16"]);
});

test("a draw follows its seed, and top-p", async () => {
  const [first, again, other, likeliest] = await page.evaluate(async () => {
    const logits = matrix(...Array(32).fill([0, 0.1, 0, 0]));
    const draws = [{ seed: 1 }, { seed: 1 }, { seed: 2 }, { topP: 0.1 }];
    return Promise.all(draws.map((options) => read(device.sample(logits, { temperature: 1, ...options }))));
  });
  assert.deepEqual(first, again);
  assert.notDeepEqual(first, other);
  assert.deepEqual(likeliest, Array(32).fill(1));
});

test("a rotary embedding takes each layout and scaling", async () => {
  const found = await page.evaluate(async () => {
    const slow = { factor: 4, originalContext: 1 };
    const options = [
      {},
      { layout: "pairs", rotated: 2, scaling: { type: "linear", factor: 2 } },
      { scaling: { type: "factors", factors: [8, 1] } },
      { scaling: { type: "llama3", ...slow, lowFreqFactor: 1, highFreqFactor: 4 } },
      { scaling: { type: "yarn", factor: 1, originalContext: 64, attentionFactor: 3 } },
    ];
    const rotate = (each) => device.rope(matrix([1, 0, 0, 0]), device.ropeTable(4, 100, each), indices(2));
    return Promise.all(options.map(rotate).map(read));
  });
  const halves = (angle, gain = 1) => [gain * Math.cos(angle), 0, gain * Math.sin(angle), 0];
  assertClose(
    found.flat(),
    [halves(2), [Math.cos(1), Math.sin(1), 0, 0], halves(0.25), halves(0.5), halves(2, 3)].flat(),
  );
});

test("appended keys are normalized and rotated, and attention takes each option", async () => {
  const [keys, queries, ...attended] = await page.evaluate(async () => {
    const head = (first) => [first, 0, 0, 0, 0, 0, 0, 0];
    const [cache, queries] = [device.kvCache([1, 4, 8]), matrix(head(5), head(5))];
    const norms = { queries: matrix(head(8 ** -0.5)), keys: matrix(head(2 * 8 ** -0.5)), epsilon: 1e-6 };
    const options = { rope: device.ropeTable(8, 100), queries, norms };
    device.append(cache, matrix(head(7), head(7)), matrix(head(10), head(20)), indices(0, 1), options);
    const attend = (options) => device.attention(queries.sliceRows(1, 2), cache, indices(1), options);
    const results = [attend({ scale: 1 }), attend({ window: 1 }), attend({ scale: 1, window: 1, sinks: matrix([2]) })];
    return Promise.all([device.dequantize(cache.keys), queries, ...results].map(read));
  });
  assertClose([keys[0], keys[8], keys[12], queries[8]], [2, 2 * Math.cos(1), 2 * Math.sin(1), Math.cos(1)]);
  const [earlier, own] = [Math.exp(2 * Math.cos(1)), Math.exp(2)];
  assertClose(
    attended.map(([first]) => first),
    [(10 * earlier + 20 * own) / (earlier + own), 20, 10],
  );
});

test("a reshape is a view or a copy, and a write reaches a slice", async () => {
  const found = await page.evaluate(async () => {
    const whole = matrix([1, 2, 3, 4, 5, 6, 7, 8]);
    const [view, copy] = [whole.reshape([2, 4]), device.reshape(whole, [4, 2])];
    device.write(view.sliceRows(1, 2), Float32Array.of(0, 0, 0, 9));
    return [await read(whole), await read(copy), copy.shape];
  });
  assert.deepEqual(found, [
    [1, 2, 3, 4, 0, 0, 0, 9],
    [1, 2, 3, 4, 5, 6, 7, 8],
    [4, 2],
  ]);
});

test("bad input is refused, and the device goes on", () =>
  assertRefused(page, [
    [() => device.embed(matrix([1]), indices(4)).read(), /4/],
    [() => device.write(indices(1), Float32Array.of(1)), /Int32Array, not a Float32Array/],
    [() => device.ropeTable(4, 100, { scaling: { type: "ntk" } }), /linear, llama3, yarn or factors/],
    [() => device.kvCache([4, 8]), /kvHeads, capacity, headDim/],
    [() => device.sample(matrix([1]), { advance: true }), /no positions/],
    [() => device.record(() => device.zeros([1, 1])), /record/],
    [() => device.record(async () => {}), /can't be async/],
  ]));
