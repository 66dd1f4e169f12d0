/** Low-precision matmul and quantization on WebGPU. Call `init`, then `Device.open`. */

export type { Adapter } from "./adapter.js";
export type { Values } from "./arrays.js";
export type { CastOptions, CastResult, OpOptions, Swizzled } from "./cast.js";
export { type Checkpoint, openCheckpoint, type StoredTensor } from "./checkpoint.js";
export type { AppendOptions, AttentionOptions, EmbedOptions, KvCache, Recording, SampleOptions } from "./decoder.js";
export { Device, type Matrices, type RmsNormOptions } from "./device.js";
export type { ErrorKind, TilemulError } from "./error.js";
export type { ExpertsOptions, Gate } from "./experts.js";
export { init } from "./init.js";
export type { MatmulOptions } from "./matmul.js";
export type { Rope, RopeOptions, RopeScaling } from "./rope.js";
export type { RouteOptions, RouterOptions, Routes, Routing } from "./routing.js";
export type { BufferPlane, WrappedPlane, WrappedTensor } from "./sharing.js";
export type { CheckedCase, CheckOptions } from "./suite.js";
export type { HostTensor, Planes, Prepared, Shape, Tensor } from "./tensor.js";
