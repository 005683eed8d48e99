import type { Block, Item, Setting } from "./model";

export const exact = (n: number) => n.toLocaleString("en-US");

export const compact = (n: number) =>
  n.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });

export const percent = (share: number) =>
  share > 0 && share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;

export function bytes(n: number): string {
  if (n < 1000) return `${n} B`;
  // Rounded before the unit is chosen, which the rounding may change.
  const rounded = Number(n.toPrecision(3));
  const power = Math.floor(Math.log10(rounded) / 3);
  const figure = (rounded / 1000 ** power).toLocaleString("en-US", {
    minimumSignificantDigits: 2,
    maximumSignificantDigits: 3,
  });
  return `${figure} ${" kMGTP"[power]}B`;
}

/** An item's parameters. In or of a repeat, the words say that they are those of every copy. */
export const tally = (item: Item) => compact(item.total) + (item.repeated ? " in all" : "");

/** Whether its output is a dict. */
export const endsInNames = (block: Block) => block.shape?.startsWith("{") ?? false;

const width = (n: number | null) => (n === null ? "ids" : n || "any");

export const shape = (block: Block) =>
  `${width(block.in)} → ${endsInNames(block) ? "named" : width(block.out)}`;

export function setting(value: Setting): string {
  if (Array.isArray(value)) return `[${value.join(" ")}]`;
  if (typeof value === "boolean") return value ? "yes" : "no";
  return typeof value === "number" && value < 0.001 ? value.toExponential() : String(value);
}

/** The positional arguments, as the source would have them. */
export function dims({ block }: Item): string {
  if (block.kind === "repeat" || block.kind === "experts") return `×${block.arguments.count}`;
  if (block.kind === "outputs") return "";
  const values = Object.values(block.arguments).filter((value) => value !== block.label);
  return values.map(setting).join(" ");
}

const NAME_FIRST = new Set(["stride", "padding", "dilation", "over", "mask", "context"]);

/** The options worth a glance; the details panel has them all. */
export const tags = (block: Block) =>
  Object.entries(block.options).flatMap(([name, value]) => {
    if (value === false || name === "eps" || name === "rope-theta") return [];
    if (name === "momentum" || name === "from") return [];
    if (NAME_FIRST.has(name)) return `${name} ${setting(value)}`;
    return value === true ? name : name === "activation" ? String(value) : `${value} ${name}`;
  });
