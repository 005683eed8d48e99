import { useMemo } from "react";
import { compact, exact, percent, setting, shape } from "./format";
import { byKind, familyOf, type Item, type Summary } from "./model";
import { Dot, Meter } from "./parts";

type Row = [name: string, value: string];

interface Props {
  summary: Summary;
  root: Item;
  item: Item;
  pinned: boolean;
}

export function Details({ summary, root, item, pinned }: Props) {
  const { block, parts } = item;
  const kinds = useMemo(
    () => [...byKind(root)].filter(([, params]) => params).sort((a, b) => b[1] - a[1]),
    [root],
  );
  const counts: Row[] = [
    ["parameters in all", exact(item.total)],
    ["copies", exact(parts)],
    ["in each", exact(item.total / parts)],
  ];
  const facts: Row[] = [
    ["width", shape(block)],
    ...(block.shape ? [["output", block.shape] satisfies Row] : []),
    ...(item.repeated ? counts : [["parameters", exact(item.total)] satisfies Row]),
    ["share", percent(item.share)],
  ];
  const settings = Object.entries({ ...block.arguments, ...block.options });
  const declared = Object.entries(block.parameters ?? {});
  const dims = Object.entries(summary.dims);

  return (
    <aside className="space-y-4 max-lg:contents lg:sticky lg:top-4 lg:max-h-[calc(100dvh-4rem)] lg:overflow-y-auto">
      <section
        aria-label="Selected block"
        data-family={item.family}
        className={`panel p-4 ${pinned ? "sheet" : ""}`}
      >
        <h2 className="flex items-center gap-2 text-base font-semibold wrap-anywhere">
          <Dot /> {item.label}
        </h2>
        <p className="text-muted mt-0.5 font-mono text-xs wrap-anywhere">
          {summary.source}:{block.line}
          {block.prefix && ` · as ${block.prefix}`}
        </p>
        <Table rows={facts} />
        {settings.length > 0 && <Table rows={settings.map(([name, v]) => [name, setting(v)])} />}
        {declared.length > 0 && <Table rows={declared.map(([name, v]) => [name, setting(v)])} />}
        {block.kind === "tied-head" && (
          <p className="text-muted mt-3 text-xs">Multiplies by the embedding's own table.</p>
        )}
      </section>
      {kinds.length > 0 && (
        <section aria-label="Parameters by kind" className="panel space-y-2.5 p-4">
          <h2 className="caption">Parameters by kind</h2>
          {kinds.map(([kind, params]) => (
            <div key={kind} data-family={familyOf(kind)} className="flex items-center gap-2">
              <Dot />
              <span className="w-28 text-[13px]">{kind}</span>
              <Meter share={params / root.total} label={kind} />
              <span className="min-w-11 text-right font-mono text-xs">{compact(params)}</span>
            </div>
          ))}
        </section>
      )}
      {dims.length > 0 && (
        <section aria-label="Dimensions" className="panel p-4">
          <h2 className="caption">Dimensions</h2>
          <Table rows={dims.map(([name, value]) => [name, String(value)])} />
        </section>
      )}
    </aside>
  );
}

function Table({ rows }: { rows: Row[] }) {
  return (
    <dl className="border-rule mt-3 flex flex-col gap-y-1 border-t pt-3 text-[13px]">
      {rows.map(([name, value], i) => (
        <div key={i} className="flex justify-between gap-x-2 wrap-anywhere">
          <dt className="text-muted lg:min-w-14">{name}</dt>
          <dd className="text-right font-mono">{value}</dd>
        </div>
      ))}
    </dl>
  );
}
