/** The models to choose from: those that the browser has kept, and a few to start with. */

import { type CachedModel, cachedModels, forgetModel } from "../../lib/model/cache.js";
import { byId, byteSize, element } from "../view/dom.js";

const SUGGESTED = new Map([
  ["HuggingFaceTB/SmolLM2-135M-Instruct", "270 MB. The quickest to try"],
  ["Qwen/Qwen3-0.6B-GGUF/Qwen3-0.6B-Q8_0.gguf", "640 MB. Thinks before it answers"],
  ["Qwen/Qwen2.5-1.5B-Instruct-GGUF/qwen2.5-1.5b-instruct-q4_k_m.gguf", "1.1 GB. Knows the most"],
]);

export function shortName(id: string): string {
  return (id.split("/").at(-1) || id).replace(/\.gguf$/i, "");
}

function stateOf({ bytes, cachedBytes }: CachedModel): string {
  return cachedBytes === bytes
    ? `${byteSize(bytes)}. On this device`
    : `${byteSize(cachedBytes)} of ${byteSize(bytes)} downloaded`;
}

/** @param onRemove Is called before a model's files go. */
export async function showShelf(onChoose: (id: string) => void, onRemove: (id: string) => void): Promise<void> {
  // Some private windows have no storage. A file can still be run there.
  const kept = new Map((await cachedModels().catch(() => [])).map((model) => [model.id, stateOf(model)]));
  const remove = async (id: string): Promise<void> => {
    onRemove(id);
    await forgetModel(id);
    await showShelf(onChoose, onRemove);
    byId("picker-title").focus();
  };
  const row = (id: string): HTMLElement => {
    const note = element("span", { className: "note" }, kept.get(id) ?? SUGGESTED.get(id) ?? "");
    const name = element("strong", {}, shortName(id));
    const choice = element("button", { className: "model", title: id, onclick: () => onChoose(id) }, name, note);
    const removal = { className: "quiet", ariaLabel: `Remove ${shortName(id)}`, onclick: () => remove(id) };
    return element("li", {}, choice, ...(kept.has(id) ? [element("button", removal, "Remove")] : []));
  };
  byId("models").replaceChildren(...[...new Set([...kept.keys(), ...SUGGESTED.keys()])].map(row));
}
