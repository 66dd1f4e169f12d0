/** A whole language model on WebGPU. Call `Model.load`, then `generate`. */

export type { ErrorKind, TilemulError } from "../error.js";
export { type CachedModel, cachedModels, forgetModel } from "./cache.js";
export type { Ending, Generation, Piece, Speed } from "./generation.js";
export { type GenerateOptions, type LoadOptions, type LoadProgress, type Message, Model } from "./model.js";
