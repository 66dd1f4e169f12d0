/** Finding the browser's GPU, and describing it. */

import { failure } from "./error.js";

/** What the browser tells of the GPU. */
export interface Adapter {
  readonly name: string;
  /** Whether the CPU is standing in for a GPU. */
  readonly isSoftware: boolean;
  /** What the kernels use beyond core WGSL, for people to read. */
  readonly instructions: readonly string[];
}

/** Fails with what to do, if there is none. @internal */
export async function findAdapter(): Promise<GPUAdapter> {
  const gpu = globalThis.navigator?.gpu;
  if (!gpu) throw failure("Unavailable", "there is no WebGPU here: it needs a current browser, and https or localhost");
  const adapter = await gpu.requestAdapter({ powerPreference: "high-performance" });
  if (adapter) return adapter;
  throw failure("Unavailable", "WebGPU found no adapter: turn on graphics acceleration, or update the GPU's driver");
}

/** wgpu passes on only the description, which most browsers leave empty. @internal */
export function describe(info: GPUAdapterInfo, features: GPUSupportedFeatures, others: string[]): Adapter {
  const hasSubgroups = features.has("subgroups") && navigator.gpu.wgslLanguageFeatures.has("subgroup_id");
  const name = info.description || `${info.vendor} ${info.architecture}`.trim() || "unnamed adapter";
  return {
    name,
    isSoftware: !!info.isFallbackAdapter,
    instructions: [...(hasSubgroups ? ["subgroups"] : []), ...others],
  };
}
