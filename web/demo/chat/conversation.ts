/** The messages so far, and the box that adds one. */

import type { Ending, Message, Speed } from "../../lib/model/index.js";
import { Stopped } from "../jobs.js";
import { byId, byteSize, element, figure, setText } from "../view/dom.js";
import { ProblemBox } from "../view/problem.js";
import type { ChatJobs, Loaded } from "../work/chat.js";
import { jobs } from "./worker.js";

/** A message, and the element that shows it. */
interface Turn extends Message {
  view: HTMLElement;
}

type Ask = (onPiece: (piece: ChatJobs["reply"]["progress"]) => void) => Promise<Ending | undefined>;

const prompt = byId<HTMLTextAreaElement>("prompt");
const problem = new ProblemBox(
  "reply-problem",
  { InvalidInput: "Shorten the message, or start a new chat." },
  () => prompt,
);

let turns: Turn[] = [];
let replying: Promise<void> | undefined;
/** A failure of the GPU takes the model with it. */
let reload: () => void;
let isReloading = false;

function addTurn(role: Message["role"], content: string): Turn {
  const view = element("div", { className: role }, element("p", { className: "text", dir: "auto" }, content));
  if (role === "assistant") view.append(element("p", { className: "note" }));
  turns.push({ role, content, view });
  byId("log").append(view);
  return turns[turns.length - 1];
}

function showControls(state: "ready" | "replying" | "stopped"): void {
  const hadFocus = document.activeElement?.matches("#send, #stop, #resume");
  byId("stop").hidden = state !== "replying";
  byId("send").hidden = state === "replying";
  byId("resume").hidden = state !== "stopped";
  if (hadFocus) byId({ ready: "prompt", replying: "stop", stopped: "resume" }[state]).focus({ preventScroll: true });
}

function speedOf({ tokens, tokensPerSecond, promptSeconds }: Speed): (Node | string)[] {
  const rate =
    tokensPerSecond === undefined
      ? []
      : [element("strong", { className: "rate" }, `${figure(tokensPerSecond)} tokens a second`), " · "];
  const wait = `first after ${figure(promptSeconds, 2)} s`;
  return [...rate, `${tokens} ${tokens === 1 ? "token" : "tokens"} · ${wait.replaceAll(" ", "\u00a0")}`];
}

/** The page follows new text, unless the reader has scrolled back. */
function following(change: () => void): void {
  const page = document.documentElement;
  const wasAtEnd = page.scrollHeight - page.scrollTop - innerHeight < 40;
  change();
  if (wasAtEnd && byId("log").offsetParent) scrollTo(0, page.scrollHeight);
}

/** A question that got no reply goes back into the box. */
function takeBack(): void {
  const [question, reply] = turns.splice(-2);
  for (const { view } of [question, reply]) view.remove();
  prompt.value = [question.content, prompt.value].filter(Boolean).join("\n");
}

async function streamInto(reply: Turn, ask: Ask): Promise<void> {
  const [text, note] = reply.view.children;
  problem.hide();
  showControls("replying");
  reply.view.ariaBusy = "true";
  try {
    const ending = await ask((piece) =>
      following(() => {
        text.textContent = reply.content += piece.text;
        note.replaceChildren(...speedOf(piece.speed));
      }),
    );
    const remark =
      ending === "context"
        ? "The context is full: start a new chat."
        : ending && !reply.content
          ? "The model's reply was empty."
          : "";
    following(() => note.append(remark && note.hasChildNodes() ? ". " : "", remark));
    showControls(ending ? "ready" : "stopped");
  } catch (error) {
    const stopped = Stopped.from(error);
    showControls("ready");
    if (reply.content === "" && turns.includes(reply)) takeBack();
    if (stopped.kind === "Cancelled") return;
    problem.show(stopped, jobs.hasWorker ? undefined : "Press Send to load the model again. The conversation stays.");
  } finally {
    reply.view.ariaBusy = "false";
    replying = undefined;
  }
}

function send(content: string): void {
  if (replying) return;
  if (!jobs.hasWorker) {
    isReloading = true;
    return reload();
  }
  if (content.trim() === "") return;
  prompt.value = "";
  addTurn("user", content);
  const messages = turns.map(({ role, content }) => ({ role, content }));
  const input = { messages, temperature: byId<HTMLInputElement>("temperature").valueAsNumber };
  replying = streamInto(addTurn("assistant", ""), (onPiece) => jobs.run("reply", input, onPiece));
  scrollTo(0, document.documentElement.scrollHeight);
}

/** The messages stay from one model to the next, so that dropping a wrong file loses nothing. */
export function openConversation(name: string, model: Loaded, loadAgain: () => void): void {
  const facts = [model.format, byteSize(model.bytes), `a context of ${model.context} tokens`]
    .filter(Boolean)
    .join(" · ");
  setText("model-name", name);
  setText(
    "model-note",
    model.hasChatTemplate ? facts : `${facts}. It has no chat template, so it continues your text.`,
  );
  problem.hide();
  showControls("ready");
  byId("conversation").hidden = false;
  prompt.focus();
  if (isReloading) byId<HTMLFormElement>("composer").requestSubmit();
  [reload, isReloading] = [loadAgain, false];
}

export function closeConversation(): void {
  byId("conversation").hidden = true;
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  send(prompt.value);
};
prompt.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId<HTMLFormElement>("composer").requestSubmit();
};
byId("conversation").onkeydown = ({ key }) => void (key === "Escape" && replying && jobs.interrupt());
byId("stop").onclick = () => jobs.interrupt();
byId("resume").onclick = () => {
  replying ??= streamInto(turns[turns.length - 1], (onPiece) => jobs.run("resume", null, onPiece));
};
byId("new-chat").onclick = async () => {
  if (replying) jobs.interrupt();
  await replying;
  turns = [];
  byId("log").replaceChildren();
  problem.hide();
  showControls("ready");
  prompt.focus();
};
for (const starter of byId("starters").children) {
  starter.addEventListener("click", () => {
    prompt.value = starter.textContent.trim();
    prompt.focus();
    byId<HTMLFormElement>("composer").requestSubmit();
  });
}
