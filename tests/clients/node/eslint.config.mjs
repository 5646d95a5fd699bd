import js from "@eslint/js";

export default [
  js.configs.recommended,
  { languageOptions: { globals: { console: "readonly", process: "readonly" } } },
  // tsc knows the browser's names, and checks them.
  { files: ["broker/console/assets/*.js"], rules: { "no-undef": "off" } },
];
