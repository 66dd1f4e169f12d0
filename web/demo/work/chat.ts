/** The worker that holds the chat's model. */

import type { Ending, Generation, LoadProgress, Message, Speed } from "../../lib/model/index.js";
import { Model } from "../../lib/model/index.js";
import { serve } from "./serve.js";

export type Loaded = Pick<Model, "context" | "format" | "bytes" | "hasChatTemplate">;

/** A reply that was stopped has no ending. */
interface Replying<Input> {
  input: Input;
  progress: { text: string; speed: Speed };
  result: Ending | undefined;
}

export interface ChatJobs {
  load: { input: { model: string | File[]; hub?: string }; progress: LoadProgress; result: Loaded };
  reply: Replying<{ messages: Message[]; temperature: number }>;
  resume: Replying<null>;
}

let model: Model;
let generation: Generation;

async function goOn(
  report: (progress: Replying<null>["progress"]) => void,
  signal: AbortSignal,
): Promise<Ending | undefined> {
  for await (const { text } of generation) {
    report({ text, speed: generation.speed });
    if (signal.aborted) break;
  }
  return generation.ending;
}

serve<ChatJobs>({
  load: async ({ model: source, hub }, onProgress, signal) => {
    const { context, format, bytes, hasChatTemplate } = (model = await Model.load(source, { hub, onProgress, signal }));
    return { context, format, bytes, hasChatTemplate };
  },
  reply: ({ messages, temperature }, report, signal) => {
    const prompt = model.hasChatTemplate ? messages : messages.map(({ content }) => content).join("");
    generation = model.generate(prompt, { temperature });
    return goOn(report, signal);
  },
  resume: (_, report, signal) => goOn(report, signal),
});
