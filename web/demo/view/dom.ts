/** Making and finding elements. Strings only ever become text, because some come from the user's file. */

export function byId<T extends Element = HTMLElement>(id: string): T {
  const found = document.querySelector<T>(`#${id}`);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]>,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function setText(id: string, text: string): void {
  byId(id).textContent = text;
}

/** At most seven characters, whatever the value, so that a table keeps its width. */
export function figure(value: number, digits = 3): string {
  if (value > 0 && value < 0.01) return "<0.01";
  if (value >= 1e12) return ">999B";
  return value.toLocaleString("en", {
    maximumSignificantDigits: digits,
    notation: value < 1e5 ? "standard" : "compact",
  });
}

export function byteSize(bytes: number): string {
  return bytes < 1e9 ? `${figure(bytes / 1e6)} MB` : `${figure(bytes / 1e9)} GB`;
}

export function percent(share: number): string {
  return Number.isFinite(share) ? `${figure(100 * share, 2)}%` : "overflow";
}
