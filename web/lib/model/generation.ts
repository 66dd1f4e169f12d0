/** A model's continuation of one prompt. */

import * as wasm from "../wasm/model.js";

/** The GPU idles between steps, and a reader sees text only after each. */
const STEP_SECONDS = 0.05;
/** The model draws no more at once. */
const MOST_STEP_TOKENS = 64;

export interface Piece {
  tokens: number[];
  /** What those complete. It can hold anything, so show it as text. It is empty if there is no tokenizer. */
  text: string;
}

/** The model ended its reply, `maxTokens` were drawn, or the context is full. */
export type Ending = "reply" | "maxTokens" | "context";

/** Only the time spent waiting for the model counts. */
export interface Speed {
  promptTokens: number;
  /** Until the first token. */
  promptSeconds: number;
  tokens: number;
  /** Of the tokens after the first. */
  tokensPerSecond: number | undefined;
}

/** @internal */
export interface Steps {
  promptTokens: number;
  maxTokens: number;
  /** How many tokens the model draws in a step's time. Each generation goes on from what the last has found. */
  pace: { tokens: number };
  tokenizer: wasm.Tokenizer | undefined;
  /** Draws up to `count` tokens, and gives what `use` makes of them while the model is still there. */
  draw<T>(count: number, use: (tokens: Uint32Array) => T): Promise<T>;
}

/** Iterate over it for its pieces. Leaving the loop stops the model, and another loop resumes where that one left. */
export class Generation implements AsyncIterable<Piece> {
  /** All of it so far. */
  text = "";
  /** It is undefined while there is more. */
  ending: Ending | undefined;
  readonly speed: Speed;
  readonly #steps: Steps;
  readonly #stream = wasm.TextStream.empty();
  #decoded = { tokens: 0, seconds: 0 };

  /** @internal */
  constructor(steps: Steps) {
    this.#steps = steps;
    this.speed = { promptTokens: steps.promptTokens, promptSeconds: 0, tokens: 0, tokensPerSecond: undefined };
  }

  async *[Symbol.asyncIterator](): AsyncIterator<Piece> {
    while (this.ending === undefined) {
      const start = performance.now();
      const { pace, maxTokens } = this.#steps;
      const count = Math.min(this.speed.tokens === 0 ? 1 : pace.tokens, maxTokens - this.speed.tokens);
      const piece = await this.#steps.draw(count, (drawn) => {
        this.#time(drawn.length, (performance.now() - start) / 1000);
        return this.#pieceOf([...drawn]);
      });
      if (piece.tokens.length > 0 || piece.text) yield piece;
    }
  }

  #time(tokens: number, seconds: number): void {
    if (tokens === 0) return;
    if (this.speed.tokens === 0) {
      this.speed.promptSeconds = seconds;
      return;
    }
    this.#decoded = { tokens: this.#decoded.tokens + tokens, seconds: this.#decoded.seconds + seconds };
    if (this.#decoded.seconds > 0) this.speed.tokensPerSecond = this.#decoded.tokens / this.#decoded.seconds;
    const { pace } = this.#steps;
    pace.tokens = Math.min(4 * pace.tokens, MOST_STEP_TOKENS, Math.ceil((tokens * STEP_SECONDS) / seconds));
  }

  #pieceOf(drawn: number[]): Piece {
    const { tokenizer, maxTokens } = this.#steps;
    const end = drawn.findIndex((token) => tokenizer?.isEnd(token));
    const tokens = end < 0 ? drawn : drawn.slice(0, end);
    this.speed.tokens += tokens.length;
    if (end >= 0) this.ending = "reply";
    else if (this.speed.tokens === maxTokens) this.ending = "maxTokens";
    else if (drawn.length === 0) this.ending = "context";
    let text = tokens.map((token) => tokenizer?.decodeNext(this.#stream, token) ?? "").join("");
    if (this.ending && tokenizer) text += tokenizer.decodeRest(this.#stream);
    this.text += text;
    return { tokens, text };
  }
}
