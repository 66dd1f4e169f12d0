/** Runs one job at a time in a worker. */

import type { Job, Order, Reply } from "./work/serve.js";

/** Why a job ended early: the library's kind of error, or `Cancelled`. */
export class Stopped extends Error {
  constructor(
    readonly kind: string,
    message: string,
  ) {
    super(message);
  }

  static from(error: unknown): Stopped {
    return error instanceof Stopped ? error : new Stopped("Internal", String(error));
  }
}

/** After these, a worker and its device are as good as before. */
const HARMLESS = ["InvalidInput", "InvalidFile", "Unsupported", "Cancelled"];

export class JobRunner<Jobs extends Record<keyof Jobs, Job>> {
  #worker: Worker | undefined;
  #running: { name: keyof Jobs; reject: (reason: Stopped) => void } | undefined;

  constructor(readonly script: URL) {}

  /** Whether what earlier jobs left in the worker is still there. */
  get hasWorker(): boolean {
    return this.#worker !== undefined;
  }

  /** Ends the worker and its job, so that the next job gets a fresh device. */
  reset(reason = new Stopped("Cancelled", "Cancelled.")): void {
    if (this.#worker) this.#worker.onmessage = this.#worker.onerror = null;
    this.#worker?.terminate();
    this.#running?.reject(reason);
    this.#worker = this.#running = undefined;
  }

  /** Ends the job that is running at once, if it has this name. */
  cancel(name?: keyof Jobs): void {
    if (this.#running && (name === undefined || name === this.#running.name)) this.reset();
  }

  /** Asks the job to stop where it can be taken up again. */
  interrupt(): void {
    this.#worker?.postMessage("interrupt" satisfies Order);
  }

  /** Cancels any job that is running, and starts this one. */
  run<Name extends keyof Jobs & string>(
    name: Name,
    input: Jobs[Name]["input"],
    onProgress?: (progress: Jobs[Name]["progress"]) => void,
  ): Promise<Jobs[Name]["result"]> {
    this.cancel();
    return new Promise((resolve, reject) => {
      this.#running = { name, reject };
      const worker = (this.#worker ??= new Worker(this.script, { type: "module" }));
      worker.onerror = ({ message }) =>
        this.reset(
          message ? new Stopped("Internal", message) : new Stopped("Io", "a script of this page did not load"),
        );
      worker.onmessage = ({ data }: MessageEvent<Reply>) => {
        if ("progress" in data) return onProgress?.(data.progress);
        this.#running = undefined;
        if ("result" in data) return resolve(data.result);
        if (!HARMLESS.includes(data.failure.kind)) this.reset();
        reject(new Stopped(data.failure.kind, data.failure.message));
      };
      worker.postMessage({ name, input } satisfies Order);
    });
  }
}
