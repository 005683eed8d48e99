// Copy the build into the Python package or, with --check, fail if that copy differs from it.
import { readFileSync, writeFileSync } from "node:fs";

const built = readFileSync(new URL("dist/index.html", import.meta.url));
const shipped = new URL("../src/jixp/explorer.html", import.meta.url);

if (!process.argv.includes("--check")) {
  writeFileSync(shipped, built);
} else if (!built.equals(readFileSync(shipped))) {
  console.error("src/jixp/explorer.html is not what the viewer builds; run `npm run build`");
  process.exit(1);
}
