import { useEffect, useState } from "react";
import { Details } from "./Details";
import { Flow } from "./Flow";
import { bytes, exact, shape } from "./format";
import { Icicle } from "./Icicle";
import { initiallyOpen, Item, type Model, type Summary } from "./model";
import { onKeys } from "./parts";
import { ThemeButton } from "./Theme";
import { Tree } from "./Tree";

const VIEWS = [
  { name: "Tree", View: Tree, hint: "A name selects, and its arrow folds." },
  { name: "Flow", View: Flow, hint: "Data flows downwards. A heading's arrow folds it." },
  {
    name: "Icicle",
    View: Icicle,
    hint: "Width is share of parameters. Select to zoom; Esc goes back.",
  },
];

export function App({ summary }: { summary: Summary }) {
  const [index, setIndex] = useState(summary.models.length - 1);
  const [view, setView] = useState(0);
  return (
    <div className="mx-auto max-w-7xl px-4 pb-10 sm:px-6">
      <header className="flex items-center gap-3 py-4">
        <span className="text-accent font-mono text-lg font-bold">(jixp)</span>
        <span className="text-muted flex-1 truncate font-mono text-[13px]">{summary.source}</span>
        {summary.models.length > 1 && (
          <select
            aria-label="Definition"
            value={index}
            onChange={(event) => setIndex(Number(event.target.value))}
            className="panel h-9 max-w-48 min-w-28 rounded-lg px-2 font-medium"
          >
            {summary.models.map(({ name }, i) => (
              <option key={name} value={i}>
                {name}
              </option>
            ))}
          </select>
        )}
        <ThemeButton />
      </header>
      <Explorer key={index} {...{ summary, view, setView }} model={summary.models[index]!} />
    </div>
  );
}

interface ExplorerProps {
  summary: Summary;
  model: Model;
  view: number;
  setView: (view: number) => void;
}

function Explorer({ summary, model, view, setView }: ExplorerProps) {
  const [root] = useState(() => Item.of(summary, model));
  const [selected, setSelected] = useState(root);
  const [open, setOpen] = useState(() => initiallyOpen(root));
  // The selection is never inside a fold, so every view can show it.
  const select = (item: Item) => {
    setSelected(item);
    setOpen((open) => new Set([...open, ...item.path.slice(0, -1).map(({ id }) => id)]));
  };
  const toggle = (item: Item) => {
    setSelected(item);
    const next = new Set(open);
    if (!next.delete(item.id)) next.add(item.id);
    setOpen(next);
  };
  // In one column, the details rise over the view once it is used, and must not hide the selection.
  const [pinned, setPinned] = useState(false);
  useEffect(() => {
    if (pinned) document.querySelector("#view :focus")?.scrollIntoView({ block: "nearest" });
  }, [pinned]);
  const { View, hint } = VIEWS[view]!;
  const figures = [
    ["Parameters", exact(model.params)],
    ["In float32", bytes(4 * model.params)],
    ["Width", shape(model.block)],
    ...(model.max_seq ? [["Longest sequence", exact(model.max_seq)]] : []),
  ];

  return (
    <main>
      <div className="flex flex-wrap items-end justify-between gap-x-12 gap-y-4 pt-3 pb-6">
        <h1 className="text-4xl font-semibold tracking-tight wrap-anywhere">{model.name}</h1>
        <dl className="flex flex-wrap gap-x-10 gap-y-3">
          {figures.map(([name, value]) => (
            <div key={name}>
              <dt className="caption">{name}</dt>
              <dd className="text-xl font-medium tabular-nums">{value}</dd>
            </div>
          ))}
        </dl>
      </div>
      <div className="items-start gap-4 lg:grid lg:grid-cols-[minmax(0,1fr)_19rem]">
        <div className="panel isolate overflow-hidden max-lg:mb-4">
          <div className="border-rule flex flex-wrap items-center justify-between gap-3 border-b p-3">
            <Tabs view={view} setView={setView} />
            <p className="text-muted px-1 text-xs">{hint}</p>
          </div>
          <div
            id="view"
            role="tabpanel"
            aria-labelledby={`tab-${view}`}
            className="overflow-x-auto"
            onClickCapture={() => setPinned(true)}
            onKeyUp={() => setPinned(true)}
          >
            <View
              {...{ root, selected, select, open, toggle }}
              inputs={model.inputs && Object.keys(model.inputs)}
            />
          </div>
        </div>
        <Details summary={summary} root={root} item={selected} pinned={pinned} />
      </div>
    </main>
  );
}

function Tabs({ view, setView }: Pick<ExplorerProps, "view" | "setView">) {
  const go = (i: number) =>
    document.getElementById(`tab-${(i + VIEWS.length) % VIEWS.length}`)?.focus();
  return (
    <div role="tablist" aria-label="View" className="bg-page flex gap-0.5 rounded-lg p-1">
      {VIEWS.map(({ name }, i) => (
        <button
          key={name}
          id={`tab-${i}`}
          role="tab"
          aria-controls="view"
          aria-selected={i === view}
          tabIndex={i === view ? 0 : -1}
          onFocus={() => setView(i)}
          onClick={() => setView(i)}
          onKeyDown={(event) =>
            onKeys(event, { ArrowLeft: () => go(i - 1), ArrowRight: () => go(i + 1) })
          }
          className="text-muted hover:text-ink aria-selected:bg-card aria-selected:text-ink aria-selected:ring-rule rounded-md px-4 py-1 font-medium aria-selected:shadow-xs aria-selected:ring"
        >
          {name}
        </button>
      ))}
    </div>
  );
}
