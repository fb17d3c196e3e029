import js from "@eslint/js";
import globals from "globals";

// Paths start at the top of the repository.
export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.browser } },
  { files: ["tests/**/*.{js,mjs}"], languageOptions: { globals: globals.node } },
];
