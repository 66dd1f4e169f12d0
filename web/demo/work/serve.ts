/** A worker's side of a job. All the work happens in workers, off the page's thread. */

/** What a job takes, reports as it goes, and gives at last. */
export interface Job {
  input: unknown;
  progress: unknown;
  result: unknown;
}

export type Order = { name: string; input: unknown } | "interrupt";
export type Reply = { progress: unknown } | { result: unknown } | { failure: { kind: string; message: string } };

type Handler<Its extends Job> = (
  input: Its["input"],
  report: (progress: Its["progress"]) => void,
  signal: AbortSignal,
) => Promise<Its["result"]>;

export type Handlers<Jobs extends Record<keyof Jobs, Job>> = { [Name in keyof Jobs]: Handler<Jobs[Name]> };

function reply(message: Reply): void {
  postMessage(message);
}

function fail(error: unknown): void {
  const { kind = "Internal", message = String(error) } = Object(error) as { kind?: string; message?: string };
  reply({ failure: { kind, message } });
}

export function serve<Jobs extends Record<keyof Jobs, Job>>(
  handlers: Handlers<Jobs>,
  prepare?: () => Promise<void>,
): void {
  let interruption = new AbortController();
  const run = async (name: keyof Jobs, input: unknown): Promise<void> => {
    const { signal } = (interruption = new AbortController());
    await prepare?.();
    reply({ result: await handlers[name](input, (progress) => reply({ progress }), signal) });
  };
  addEventListener("message", ({ data }: MessageEvent<Order>) => {
    if (data === "interrupt") interruption.abort({ kind: "Cancelled", message: "Stopped." });
    else run(data.name as keyof Jobs, data.input).catch(fail);
  });
  addEventListener("unhandledrejection", ({ reason }) => fail(reason));
}
