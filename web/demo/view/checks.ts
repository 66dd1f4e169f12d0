/** The results of the cast and of the conformance sample. */

import type { CheckedCase } from "../../lib/index.js";
import type { TimedCast } from "../work/cast.js";
import { byId, element, figure, setText } from "./dom.js";

export function showCast({ op, shape, bytes, seconds }: TimedCast): void {
  setText("cast-figure", `${figure(bytes / seconds / 1e9)} GB/s`);
  const moved = `${figure(bytes / 1e6)} MB read and written in ${figure(seconds * 1e3)} ms`;
  setText("cast-note", `Activation ${op} on ${shape.join(" × ")} values: ${moved}.`);
}

export function showCheck(cases: CheckedCase[], ending: string): void {
  const failed = cases.filter(({ verdict }) => verdict === "failed");
  const passed = cases.filter(({ verdict }) => verdict === "passed");
  setText("check-figure", `${passed.length} passed, ${failed.length} failed`);
  byId("check-figure").classList.toggle("failed", failed.length > 0);
  byId("check-failures").replaceChildren(...failed.map(({ name, reason }) => element("li", {}, `${name}: ${reason}`)));

  const quantizes = ({ name }: CheckedCase): boolean => /^(quantize|cast)\//.test(name);
  const [equal, tried] = [passed, [...passed, ...failed]].map((some) => some.filter(quantizes).length);
  setText("check-note", `The quantized bytes equal the CPU's in ${equal} of ${tried} cases. ${ending}`);
}
