/** Work on the page's own `GPUDevice`, buffers and encoders. */

import { typeName } from "./arrays.js";
import { atOnce, byteCount, ensure, ensureKnown, ifGiven, text } from "./error.js";
import { axesOf, type Planes, type Shape, Tensor } from "./tensor.js";
import * as wasm from "./wasm/tilemul.js";

/** Where one plane of a tensor lies, in bytes. */
export interface BufferPlane {
  buffer: GPUBuffer;
  offset: number;
  /** From one row to the next. The fastest kernels need every row to start on a multiple of 16. */
  rowStride: number;
  /** From one matrix of a stack to the next. */
  batchStride: number;
}

/** By default a plane starts its buffer, and has no gaps. */
export interface WrappedPlane extends Partial<BufferPlane> {
  buffer: GPUBuffer;
  /** By default the rest of the buffer. The buffer must go on to the next multiple of 16 bytes. */
  size?: number;
}

/** A tensor in your buffers, with the same bytes as in a file. */
export interface WrappedTensor {
  format: string;
  shape: Shape;
  planes: Omit<Planes<GPUBuffer | WrappedPlane>, "perm">;
}

const LIMITS = [
  "maxBufferSize",
  "maxStorageBufferBindingSize",
  "maxStorageBuffersPerShaderStage",
  "maxComputeWorkgroupStorageSize",
  "maxComputeInvocationsPerWorkgroup",
  "maxComputeWorkgroupSizeX",
] as const;

/**
 * wgpu works only with WebGPU objects that it has asked for. So for the length of `call`, in which none of the page's
 * code runs, the property that it asks through is one that answers with the page's object.
 */
function answering<T>(owner: object, property: string, value: unknown, call: () => T): T {
  const own = Object.getOwnPropertyDescriptor(owner, property);
  Object.defineProperty(owner, property, { value, configurable: true });
  try {
    return call();
  } finally {
    if (own) Object.defineProperty(owner, property, own);
    else Reflect.deleteProperty(owner, property);
  }
}

function ensureType(value: unknown, type: string, what: string): void {
  ensure(typeName(value) === type, `${what} must be a ${type}, not ${typeName(value)}`);
}

/** @internal */
export function descriptorFor(adapter: GPUAdapter): {
  requiredFeatures: GPUFeatureName[];
  requiredLimits: Record<string, number>;
} {
  ensureType(adapter, "GPUAdapter", "the adapter");
  return {
    requiredFeatures: adapter.features.has("subgroups") ? ["subgroups"] : [],
    requiredLimits: Object.fromEntries(LIMITS.map((name) => [name, adapter.limits[name]])),
  };
}

/** @internal */
export function adopt(gpu: GPUDevice): Promise<wasm.Device> {
  ensureType(gpu, "GPUDevice", "the device");
  const adapter = { info: gpu.adapterInfo, features: gpu.features, limits: gpu.limits, requestDevice: async () => gpu };
  return answering(navigator, "gpu", { requestAdapter: async () => adapter }, wasm.Device.adopt);
}

function regionOf(device: wasm.Device, given: GPUBuffer | WrappedPlane | undefined, what: string): wasm.BufferRegion {
  const plane = (typeName(given) === "Object" ? given : { buffer: given }) as WrappedPlane;
  ensureKnown(plane, ["buffer", "offset", "size", "rowStride", "batchStride"]);
  const { buffer } = plane;
  ensureType(buffer, "GPUBuffer", what);
  const start = byteCount(plane.offset ?? 0, "the offset");
  const end = start + byteCount(plane.size ?? Math.max(0, buffer.size - start), "the size");
  ensure(end <= buffer.size, `${what} ends at byte ${end} of a buffer of ${buffer.size}`);
  const strides = (["rowStride", "batchStride"] as const).map((name) => ifGiven(byteCount, plane[name], name));
  const make = (): wasm.BufferRegion => device.region(buffer.size, buffer.usage, start, end, strides[0], strides[1]);
  return answering(device.gpu(), "createBuffer", () => buffer, make);
}

/** @internal */
export function wrap(device: wasm.Device, tensor: WrappedTensor): Tensor {
  ensureKnown(tensor, ["format", "shape", "planes"]);
  const { format, shape, planes } = tensor;
  const names = wasm
    .planeNames(text(format, "the format"))
    .filter((name) => name !== "perm") as (keyof typeof planes)[];
  ensureKnown(planes, names);
  const regions = names.map((name) => regionOf(device, planes[name], `the plane "${name}" of ${format}`));
  return new Tensor(device.wrap(format, axesOf(shape), regions));
}

/** @internal */
export function encode<T>(device: wasm.Device, encoder: GPUCommandEncoder, calls: () => T): T {
  ensureType(encoder, "GPUCommandEncoder", "the encoder");
  const handle = answering(
    device.gpu(),
    "createCommandEncoder",
    () => encoder,
    () => device.encoder(),
  );
  return device.encode(handle, atOnce(calls)) as T;
}
