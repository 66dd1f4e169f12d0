/** The formats side by side: an answer, a table and a chart. */

import type { Compared, Subject } from "../work/compare.js";
import { isFloat } from "../work/formats.js";
import { byId, element, figure, percent, setText } from "./dom.js";

function least(formats: Compared[], cost: (compared: Compared) => number): Compared | undefined {
  return formats.filter((compared) => Number.isFinite(cost(compared))).sort((a, b) => cost(a) - cost(b))[0];
}

function answer(formats: Compared[]): string {
  const sentences = [8, 4].flatMap((bits) => {
    const near = formats.filter(({ bitsPerWeight }) => Math.abs(bitsPerWeight - bits) < 2);
    const best = least(near, ({ error }) => error);
    return best ? [`Near ${bits} bits, ${best.format} loses least: ${percent(best.error)}.`] : [];
  });
  const fastest = least(formats, ({ decode }) => decode.seconds) ?? formats[0];
  const gain = fastest === formats[0] ? "" : `, at ${figure(speedUp(formats, fastest, "decode"), 2)}× the speed of f16`;
  return `${sentences.join(" ")} On this GPU ${fastest.format} decodes fastest${gain}.`;
}

function speedUp([f16]: Compared[], compared: Compared, phase: "decode" | "prefill"): number {
  return f16[phase].seconds / compared[phase].seconds;
}

function tableRow({ n, k }: Subject, { format, bitsPerWeight, error, decode, prefill }: Compared): HTMLElement {
  return element(
    "tr",
    {},
    element("th", { scope: "row" }, format),
    element("td", {}, bitsPerWeight.toFixed(2)),
    element("td", {}, percent(error)),
    element("td", {}, figure(decode.seconds * 1e6)),
    element("td", { className: "extra" }, figure((n * k * bitsPerWeight) / 8 / decode.seconds / 1e9)),
    element("td", { className: "extra" }, figure(prefill.seconds * 1e3)),
    element("td", {}, figure((2 * prefill.m * n * k) / prefill.seconds / 1e9)),
  );
}

function barChart(
  title: string,
  formats: Compared[],
  valueOf: (compared: Compared) => number,
  label: (value: number) => string,
  bestOf: (...values: number[]) => number,
): HTMLElement {
  const values = formats.map(valueOf);
  const finite = values.filter(Number.isFinite);
  const bars = values.map((value, at) => {
    const bar = element("i", {});
    bar.style.width = `${Number.isFinite(value) ? (100 * value) / (Math.max(...finite) || 1) : 100}%`;
    const className = value === bestOf(...finite) ? "bar best" : "bar";
    return element(
      "div",
      { className },
      element("span", {}, formats[at].format),
      bar,
      element("span", {}, label(value)),
    );
  });
  return element("figure", {}, element("h3", {}, title), ...bars);
}

/** Every result stands under this, so that none can pass for another layer's. */
export function titleOf({ name, file }: Subject): string {
  return file === undefined ? name : `${name} in ${file}`;
}

export function showComparison(subject: Subject, formats: Compared[]): void {
  byId("comparison").hidden = formats.length === 0;
  if (formats.length === 0) return;
  const { n, k, storedFormat, storedRows, formatCount } = subject;
  const isQuantized = !isFloat(storedFormat);
  const caution = ` This layer is already quantized to ${storedFormat}, so errors are measured from its stored values, and come on top of what it has lost.`;
  setText("comparison-subject", titleOf(subject));
  setText("answer", formats.length === formatCount ? answer(formats) + (isQuantized ? caution : "") : "");
  byId("table").replaceChildren(...formats.map((compared) => tableRow(subject, compared)));
  const part = n < storedRows ? ` (its first ${n} rows of ${storedRows}, to suit this GPU)` : "";
  setText(
    "subject",
    `${n} × ${k} weights in ${storedFormat}${part}, times f16 activations: 1 row at decode, ${formats[0].prefill.m} at prefill. ` +
      "Error is that of the product, against the stored weights'. Times include the browser's cost for each call.",
  );
  const times = (value: number): string => `${value.toFixed(2)}×`;
  byId("charts").replaceChildren(
    barChart("Error", formats, ({ error }) => error, percent, Math.min),
    barChart("Decode speed against f16", formats, (each) => speedUp(formats, each, "decode"), times, Math.max),
    barChart("Prefill speed against f16", formats, (each) => speedUp(formats, each, "prefill"), times, Math.max),
  );
}
