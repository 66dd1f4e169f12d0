import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig(
  { ignores: ["dist", "lib/wasm"] },
  js.configs.recommended,
  typescript.configs.recommended,
  // Much of a test runs in the page, among the page's globals.
  { files: ["tests/*.js"], rules: { "no-undef": "off" } },
);
