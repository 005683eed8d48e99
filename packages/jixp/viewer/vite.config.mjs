import { readFileSync } from "node:fs";
import tailwindcss from "@tailwindcss/vite";
import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";
import { viteSingleFile } from "vite-plugin-singlefile";

const POLICY =
  "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";

/** Forbid the built page all network use, and carry the licences of what it bundles. */
const standalone = {
  name: "standalone",
  apply: "build",
  transformIndexHtml(html) {
    const licences = ["react", "tailwindcss"].map((name) => {
      const text = readFileSync(new URL(`node_modules/${name}/LICENSE`, import.meta.url), "utf8");
      return `This page includes ${name}.\n\n${text}`;
    });
    const policy = `<meta http-equiv="Content-Security-Policy" content="${POLICY}" />`;
    return `${html.replace("<title>", `${policy}\n    <title>`)}<!--\n${licences.join("\n")}-->\n`;
  },
};

export default defineConfig({
  plugins: [react(), tailwindcss(), standalone, viteSingleFile()],
  build: { modulePreload: false },
});
