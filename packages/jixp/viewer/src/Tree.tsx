import { compact, dims, exact, percent, shape } from "./format";
import type { Item, ViewProps } from "./model";
import { Chevron, Dot, focusItem, Meter, onKeys, Tags } from "./parts";

const ROW = "col-span-full grid grid-cols-subgrid items-center px-2 sm:px-4";

export function Tree({ root, selected, select, open, toggle }: ViewProps) {
  const visible = (item: Item): Item[] => [
    item,
    ...(open.has(item.id) ? item.children.flatMap(visible) : []),
  ];
  const rows = visible(root);

  // No column is narrower than its longest word, so a tree that cannot fit scrolls.
  return (
    <div className="grid min-w-min grid-cols-[1fr_auto] gap-x-2 pb-2 sm:gap-x-4 md:grid-cols-[1fr_auto_auto_8rem]">
      <div aria-hidden className={`${ROW} border-rule mb-1 border-b py-2.5`}>
        <span className="caption">Block</span>
        <span className="caption max-md:hidden">Width</span>
        <span className="caption text-right">Parameters</span>
        <span className="caption max-md:hidden">Share</span>
      </div>
      <div role="tree" aria-label="Blocks" className="col-span-full grid grid-cols-subgrid">
        {rows.map((item, i) => {
          const [branch, expanded] = [item.children.length > 0, open.has(item.id)];
          const flip = () => branch && toggle(item);
          return (
            <div
              key={item.id}
              role="treeitem"
              aria-level={item.path.length}
              aria-expanded={branch ? expanded : undefined}
              aria-selected={item === selected}
              tabIndex={item === selected ? 0 : -1}
              data-item={item.id}
              data-family={item.family}
              className={`${ROW} hover:bg-page aria-selected:bg-accent/10 min-h-9 cursor-pointer -outline-offset-2`}
              onFocus={() => select(item)}
              onKeyDown={(event) =>
                onKeys(event, {
                  ArrowDown: () => focusItem(rows[i + 1]?.id),
                  ArrowUp: () => focusItem(rows[i - 1]?.id),
                  ArrowRight: () => (expanded ? focusItem(item.children[0]?.id) : flip()),
                  ArrowLeft: () => (branch && expanded ? flip() : focusItem(item.parent?.id)),
                  Home: () => focusItem(root.id),
                  End: () => focusItem(rows.at(-1)?.id),
                  Enter: flip,
                  " ": flip,
                })
              }
            >
              <span className="flex h-full items-center">
                {item.path.slice(1).map(({ id }) => (
                  <span key={id} className="border-rule ml-1.5 h-full shrink-0 border-l sm:ml-3" />
                ))}
                <span className="grid w-6 shrink-0 place-items-center">
                  {branch ? <Chevron open={expanded} fold={flip} /> : <Dot />}
                </span>
                <span className="flex flex-wrap items-center gap-x-1.5 gap-y-0.5 py-1">
                  {item.output && (
                    <span className="text-accent font-mono text-xs">{item.output}:</span>
                  )}
                  <span
                    className={`whitespace-nowrap ${item.block.name ? "font-semibold" : "font-medium"}`}
                  >
                    {item.label}
                  </span>
                  <span className="text-muted font-mono text-xs empty:hidden">{dims(item)}</span>
                  <Tags block={item.block} />
                </span>
              </span>
              <span className="text-muted font-mono text-xs whitespace-nowrap max-md:hidden">
                {shape(item.block)}
              </span>
              <span className="py-1 text-right font-mono text-[13px] leading-4 whitespace-nowrap">
                {exact(item.total)}
                {item.repeated && (
                  <span className="text-muted flex justify-end gap-x-1 font-sans text-[11px] max-sm:flex-col">
                    <span>in all {exact(item.parts)},</span>
                    <span>{compact(item.total / item.parts)} each</span>
                  </span>
                )}
              </span>
              <span className="flex items-center gap-2 max-md:hidden">
                <Meter share={item.share} label="Share of the model" />
                <span aria-hidden className="text-muted w-12 text-right font-mono text-xs">
                  {percent(item.share)}
                </span>
              </span>
            </div>
          );
        })}
      </div>
    </div>
  );
}
