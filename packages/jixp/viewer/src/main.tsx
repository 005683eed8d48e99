import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { App } from "./App";
import type { Summary } from "./model";
import sample from "./sample.json?raw";
import "./style.css";

const json = document.getElementById("model")?.textContent || (import.meta.env.DEV ? sample : "");
const root = createRoot(document.getElementById("root")!);

if (json) {
  const summary: Summary = JSON.parse(json);
  document.title = `${summary.source} · jixp`;
  root.render(
    <StrictMode>
      <App summary={summary} />
    </StrictMode>,
  );
} else {
  root.render(<p className="p-10">This is a template. Fill it with jixp compile FILE --viz.</p>);
}
