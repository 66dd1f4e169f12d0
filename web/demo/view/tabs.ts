/** The tabs. The address names the open one, so that it can be linked to. */

import { byId } from "./dom.js";

const TABS = ["chat", "formats", "conformance"] as const;
export type Tab = (typeof TABS)[number];

export function currentTab(): Tab {
  return TABS.find((tab) => location.hash === `#${tab}`) ?? "chat";
}

export function showTab(tab: Tab): void {
  location.hash = tab;
}

export function watchTabs(onShown: (tab: Tab) => void): void {
  const show = (): void => {
    for (const tab of TABS) {
      const isOpen = tab === currentTab();
      Object.assign(byId(`${tab}-tab`), { ariaSelected: String(isOpen), tabIndex: isOpen ? 0 : -1 });
      byId(`${tab}-panel`).hidden = !isOpen;
    }
    onShown(currentTab());
  };
  for (const [at, tab] of TABS.entries()) {
    byId(`${tab}-tab`).onclick = () => showTab(tab);
    byId(`${tab}-tab`).onkeydown = (event) => {
      const step = { ArrowLeft: at - 1, ArrowRight: (at + 1) % TABS.length, Home: 0, End: -1 }[event.key];
      const next = step === undefined || event.altKey ? undefined : TABS.at(step);
      if (!next) return;
      event.preventDefault();
      byId(`${next}-tab`).focus();
      showTab(next);
    };
  }
  addEventListener("hashchange", show);
  show();
}
