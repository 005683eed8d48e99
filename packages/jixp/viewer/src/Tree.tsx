import { dims, exact, percent, shape } from "./format";
import type { Item, ViewProps } from "./model";
import { Chevron, Dot, focusItem, Meter, onKeys, Tags } from "./parts";

const COLUMNS =
  "grid grid-cols-[minmax(0,1fr)_auto] items-center gap-x-4 px-4 md:grid-cols-[minmax(0,1fr)_7.5rem_auto_9rem]";

export function Tree({ root, selected, select, open, toggle }: ViewProps) {
  const visible = (item: Item): Item[] => [
    item,
    ...(open.has(item.id) ? item.children.flatMap(visible) : []),
  ];
  const rows = visible(root);
  const current = selected.path.findLast((item) => rows.includes(item));
  const counts = { width: `${Math.max(11, exact(root.total).length)}ch` };

  return (
    <div className="pb-2">
      <div aria-hidden className={`${COLUMNS} border-rule mb-1 border-b py-2.5`}>
        <span className="caption">Block</span>
        <span className="caption max-md:hidden">Width</span>
        <span className="text-right font-mono text-[13px]" style={counts}>
          <span className="caption font-sans">Parameters</span>
        </span>
        <span className="caption max-md:hidden">Share</span>
      </div>
      <div role="tree" aria-label="Blocks">
        {rows.map((item, i) => {
          const [branch, expanded] = [item.children.length > 0, open.has(item.id)];
          const flip = () => branch && toggle(item);
          return (
            <div
              key={item.id}
              role="treeitem"
              aria-level={item.path.length}
              aria-expanded={branch ? expanded : undefined}
              aria-selected={item === current}
              tabIndex={item === current ? 0 : -1}
              data-item={item.id}
              data-family={item.family}
              className={`${COLUMNS} hover:bg-page aria-selected:bg-accent/10 h-9 cursor-pointer -outline-offset-2`}
              onFocus={() => select(item)}
              onClick={flip}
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
              <span className="flex h-full items-center gap-1.5 overflow-hidden whitespace-nowrap">
                {item.path.slice(1).map(({ id }) => (
                  <span key={id} className="border-rule ml-2 h-full w-1 shrink-0 border-l" />
                ))}
                <span className="text-muted grid w-4 shrink-0 place-items-center">
                  {branch ? <Chevron open={expanded} /> : <Dot />}
                </span>
                <span className={item.block.name ? "font-semibold" : "font-medium"}>
                  {item.label}
                </span>
                <span className="text-muted mr-1 font-mono text-xs">{dims(item)}</span>
                <span className="flex gap-1.5 max-sm:hidden">
                  <Tags block={item.block} />
                </span>
              </span>
              <span className="text-muted font-mono text-xs max-md:hidden">
                {shape(item.block)}
              </span>
              <span className="text-right font-mono text-[13px]" style={counts}>
                {exact(item.total)}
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
