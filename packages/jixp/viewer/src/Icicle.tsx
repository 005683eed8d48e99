import { useState } from "react";
import { compact, dims, exact, percent } from "./format";
import type { Item, ViewProps } from "./model";
import { focusItem, onKeys } from "./parts";

const ROW = 64;
/** Narrower cells, as a share of the width, are drawn without their parts. */
const SMALLEST_OPEN = 0.02;

interface Cell {
  item: Item;
  left: number;
  width: number;
  row: number;
}

function layout(cell: Cell): Cell[] {
  const { item, width, row } = cell;
  if (width < SMALLEST_OPEN) return [cell];
  let left = cell.left;
  const parts = item.children.filter((child) => child.total > 0);
  return [
    cell,
    ...parts.flatMap((child) => {
      const part = { item: child, left, width: (width * child.total) / item.total, row: row + 1 };
      left += part.width;
      return layout(part);
    }),
  ];
}

export function Icicle({ root, selected, select }: ViewProps) {
  const [top, setTop] = useState(root);
  if (root.total === 0) {
    return <p className="text-muted p-10 text-center">This model has no parameters to map.</p>;
  }
  const cells = layout({ item: top, left: 0, width: 1, row: 0 });
  const rows = 1 + cells.reduce((deepest, { row }) => Math.max(deepest, row), 0);
  const current = cells.some(({ item }) => item === selected) ? selected : top;
  const zoomOut = () => setTop(top.parent ?? top);

  const beside = ({ item, row }: Cell, step: number) => {
    const level = cells.filter((cell) => cell.row === row);
    focusItem(level[level.findIndex((cell) => cell.item === item) + step]?.item.id);
  };

  return (
    <div className="p-4">
      <nav aria-label="Zoom" className="mb-3 flex flex-wrap items-center gap-1">
        {top.path.map((item) => (
          <span key={item.id} className="text-muted">
            {item.parent && <span aria-hidden>/ </span>}
            <button
              aria-current={item === top}
              onClick={() => setTop(item)}
              className="hover:text-ink aria-[current=true]:text-ink rounded px-1 font-medium"
            >
              {item.label}
            </button>
          </span>
        ))}
      </nav>
      <div
        role="group"
        aria-label="Parameter map"
        className="relative"
        style={{ height: rows * ROW }}
      >
        {cells.map((cell) => {
          const { item, left, width, row } = cell;
          const name = `${item.label}: ${exact(item.total)} parameters, ${percent(item.share)}`;
          return (
            <button
              key={item.id}
              title={name}
              aria-label={name}
              aria-current={item === current}
              tabIndex={item === current ? 0 : -1}
              data-item={item.id}
              data-family={item.family}
              className={`@container absolute overflow-hidden rounded-sm text-left focus-visible:z-20 ${width < 0.004 ? "z-10 bg-(--hue)" : "tinted"}`}
              style={{
                left: `${100 * left}%`,
                width: `max(2px, ${100 * width}% - 2px)`,
                top: row * ROW,
                height: ROW - 3,
              }}
              onFocus={() => select(item)}
              onClick={() => (item === top ? zoomOut() : setTop(item))}
              onKeyDown={(event) =>
                onKeys(event, {
                  ArrowLeft: () => beside(cell, -1),
                  ArrowRight: () => beside(cell, 1),
                  ArrowUp: () => focusItem(item.parent?.id),
                  ArrowDown: () => focusItem(item.children.find(({ total }) => total)?.id),
                  Escape: zoomOut,
                })
              }
            >
              <span className="hidden px-2.5 @min-[3.5rem]:block">
                <span className="block truncate font-medium">
                  {item.label}{" "}
                  <span className="text-muted font-mono text-xs font-normal">{dims(item)}</span>
                </span>
                <span className="text-muted block truncate font-mono text-xs">
                  {compact(item.total)} · {percent(item.share)}
                </span>
              </span>
            </button>
          );
        })}
      </div>
    </div>
  );
}
