/** A box that says what went wrong, and what to do. It lies in the page's flow, so that it covers nothing. */

import type { Stopped } from "../jobs.js";
import { byId, element } from "./dom.js";

const REMEDIES: Record<string, string> = {
  Unavailable: "Open this page in a current Chrome, Edge, Firefox or Safari, with graphics acceleration on.",
  DeviceLost: "The browser or the driver reset the GPU. Start again: that opens it anew. If it fails, reload the page.",
  Internal: "This is a fault in tilemul or in the GPU's driver. Please report it.",
};

export class ProblemBox {
  readonly #box: HTMLElement;
  readonly #remedies: Record<string, string>;
  readonly #cause = element("p", { className: "cause" });
  readonly #remedy = element("p", {});

  /** @param focusAfter Where the keyboard goes on from, once the box is closed. */
  constructor(id: string, remedies: Record<string, string>, focusAfter: () => HTMLElement) {
    this.#box = byId(id);
    this.#remedies = { ...REMEDIES, ...remedies };
    const close = (): void => {
      this.hide();
      focusAfter().focus({ preventScroll: true });
    };
    const button = element(
      "button",
      { className: "quiet close", ariaLabel: "Close this message", onclick: close },
      "×",
    );
    this.#box.append(button, this.#cause, this.#remedy);
    addEventListener("keydown", ({ key }) => key === "Escape" && this.#box.offsetParent && close());
  }

  show({ kind, message }: Stopped, remedy = this.#remedies[kind] ?? REMEDIES.Internal): void {
    // A message may start with the name of a tensor or a file, whose case matters.
    this.#cause.textContent = `Cause: ${message}`;
    this.#remedy.textContent = remedy;
    this.#box.hidden = false;
    this.#box.scrollIntoView({ block: "nearest" });
  }

  hide(): void {
    this.#box.hidden = true;
  }
}
