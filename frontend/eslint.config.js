import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [
  { ignores: ["src/schema.ts"] },
  js.configs.recommended,
  ...typescript.configs.strict,
];
