// The test writes readme.ts from the README, and example.ts from docs/browser.md.
import { values } from "./readme.js";

new Worker(new URL("worker.ts", import.meta.url), { type: "module" }).onmessage = ({ data }) => {
  document.querySelector("output")?.append(`${values} in the page, ${data} in a Worker`);
};
