/** Work on the page's own device, buffers and encoders. */

import assert from "node:assert/strict";
import { afterEach, test } from "node:test";
import { assertRefused, pageWithDevice } from "./module.js";

const page = await pageWithDevice();
afterEach(page.assertQuiet);

await page.evaluate(() => {
  globalThis.newGpu = async (describe = () => ({})) => {
    const adapter = await navigator.gpu.requestAdapter();
    return adapter.requestDevice(describe(adapter));
  };
  globalThis.bufferOf = (gpu, values, usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC) => {
    const buffer = gpu.createBuffer({ size: 4 * values.length, usage, mappedAtCreation: true });
    new Float32Array(buffer.getMappedRange()).set(values);
    buffer.unmap();
    return buffer;
  };
  globalThis.readBuffer = async (gpu, buffer, offset, count) => {
    const staging = gpu.createBuffer({ size: 4 * count, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
    const encoder = gpu.createCommandEncoder();
    encoder.copyBufferToBuffer(buffer, offset, staging, 0, 4 * count);
    gpu.queue.submit([encoder.finish()]);
    await staging.mapAsync(GPUMapMode.READ);
    return [...new Float32Array(staging.getMappedRange())];
  };
  globalThis.floats = (shape, codes) => ({ format: "f32", shape, planes: { codes } });
});

test("an adopted device multiplies within one of the page's buffers, and outlives its handle", async () => {
  for (const isDescribed of [false, true]) {
    const found = await page.evaluate(async (isDescribed) => {
      const gpu = await newGpu(isDescribed ? tilemul.Device.descriptor : undefined);
      const adopted = await tilemul.Device.adopt(gpu);
      const buffer = bufferOf(gpu, [1, 2, -1, -1, 3, 4, -1, 5, 6, -1, -1, -1]);
      const a = adopted.wrap(floats([1, 2], buffer));
      const b = adopted.wrap(floats([2, 2], { buffer, offset: 16, rowStride: 12 }));
      adopted.matmul(a, b, { into: adopted.wrap(floats([1, 2], { buffer, offset: 40, size: 8 })) });
      [a, b, adopted].forEach((each) => each.free());
      const ownProperties = [navigator, gpu].flatMap(Object.getOwnPropertyNames);
      const { instructions } = adopted.adapter;
      return [
        adopted.gpu === gpu,
        ownProperties,
        instructions.includes("subgroups"),
        await readBuffer(gpu, buffer, 36, 3),
      ];
    }, isDescribed);
    assert.deepEqual(found, [true, [], isDescribed, [-1, 11, 17]]);
  }
});

test("the planner knows a GPU by its vendor", async () => {
  const [unknown, nvidia, apple] = await page.evaluate(async () => {
    const real = Object.getOwnPropertyDescriptors(GPUAdapterInfo.prototype);
    const found = [];
    for (const vendor of ["", "nvidia", "apple"]) {
      const told = { vendor: { value: vendor }, isFallbackAdapter: { value: false } };
      Object.defineProperties(GPUAdapterInfo.prototype, told);
      const opened = await tilemul.Device.open();
      const plan = opened.plan(opened.zeros([1, 8192], "f16"), opened.zeros([128, 8192], "f16"));
      found.push({ plan, instructions: opened.adapter.instructions });
      opened.free();
    }
    Object.defineProperties(GPUAdapterInfo.prototype, real);
    return found;
  });
  assert.notDeepEqual(nvidia.plan, unknown.plan);
  assert.equal(apple.instructions.length, unknown.instructions.length - 1, "Apple's have no packed dot product");
});

test("an opened device hands out its GPUDevice, and the buffers of each plane", async () => {
  const [names, scale, row] = await page.evaluate(async () => {
    const planes = device
      .quantize(matrix([127, 0], [254, 0]), "int8-row")
      .sliceRows(1, 2)
      .buffers();
    const product = device.matmul(matrix([1], [2]), matrix([3], [4], [5]));
    const { buffer, offset, rowStride } = product.buffers().codes;
    product.free();
    device.flush();
    const scale = await readBuffer(device.gpu, planes.scale.buffer, planes.scale.offset, 1);
    return [Object.keys(planes), scale, await readBuffer(device.gpu, buffer, offset + rowStride, 3)];
  });
  assert.deepEqual([names, scale, row], [["codes", "scale"], [2], [6, 8, 10]]);
});

test("calls in the page's encoder run when the page submits it", async () => {
  const found = await page.evaluate(async () => {
    const [encoder, x] = [device.gpu.createCommandEncoder(), matrix([3])];
    const product = device.encode(encoder, () => device.matmul(x, x));
    const before = await read(product);
    device.gpu.queue.submit([encoder.finish()]);
    return [before, await read(product)];
  });
  assert.deepEqual(found, [[0], [9]]);
});

test("freeing an opened device destroys it, and freeing another handle to it does not", async () => {
  const found = await page.evaluate(async () => {
    const opened = await tilemul.Device.open();
    const x = opened.upload(Float32Array.of(4), [1, 1]);
    opened.batchInvariant().free();
    const before = await read(x);
    [1, 2].forEach(() => opened.free());
    const after = await Promise.all([opened.synchronize(), x.read()].map((call) => call.catch((error) => error.kind)));
    return [before, (await opened.gpu.lost).reason, ...after];
  });
  assert.deepEqual(found, [[4], "destroyed", "InvalidInput", "DeviceLost"]);
});

test("a buffer of another device fails the next read, and gives no zeros", async () => {
  const message = await page.evaluate(async () => {
    const adopted = await tilemul.Device.adopt(await newGpu());
    adopted.gpu.addEventListener("uncapturederror", (event) => event.preventDefault());
    const x = adopted.wrap(floats([1, 4], bufferOf(device.gpu, [1, 2, 3, 4])));
    return adopted
      .matmul(x, x)
      .read()
      .then(String, (error) => error.message);
  });
  assert.match(message, /WebGPU reported.*cannot be used with/s);
});

test("bad input is refused", () =>
  assertRefused(page, [
    [() => tilemul.Device.adopt(navigator.gpu), /must be a GPUDevice, not GPU/],
    [() => device.wrap(floats([1, 4], new Float32Array(4))), /must be a GPUBuffer, not Float32Array/],
    [() => device.wrap(floats([2, 4], bufferOf(device.gpu, [1, 2, 3, 4]))), /spans 32 bytes, but its region has 16/],
    [() => device.wrap(floats([1, 1], { buffer: bufferOf(device.gpu, [1]), offset: 8 })), /byte 8 of a buffer of 4/],
    [() => device.wrap(floats([1, 1], bufferOf(device.gpu, [1]))), /4 bytes needs 16/],
    [() => device.wrap(floats([1, 4], bufferOf(device.gpu, [1, 2, 3, 4], GPUBufferUsage.COPY_SRC))), /STORAGE/],
    [() => device.encode(device.gpu.createCommandEncoder(), async () => {}), /can't be async/],
    [() => device.encode(device.gpu.createCommandEncoder(), () => device.zeros([-1, 1])), /not -1/],
  ]));
