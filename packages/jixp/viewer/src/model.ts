/** The summary that `jixp compile --json` writes, and the tree that the views draw from it. */

export type Setting = number | string | boolean | (number | string)[];

export interface Block {
  kind: string;
  /** The definition that a reference names. */
  name?: string;
  /** The function, layer or activation that the source calls it by. */
  label?: string;
  /** What a checkpoint's names for its tensors start with. */
  prefix?: string;
  /** Those that a layer of the user's declares. */
  parameters?: Record<string, number[]>;
  /** Its whole output, where the width does not tell it. */
  shape?: string;
  line: number;
  /** Null for token ids, and 0 where the source leaves the width open. */
  in: number | null;
  out: number | null;
  params: number;
  arguments: Record<string, Setting>;
  options: Record<string, Setting>;
  children: Block[];
}

export interface Model {
  name: string;
  function: string;
  params: number;
  max_seq: number | null;
  /** Shapes by name, if it has named inputs. */
  inputs?: Record<string, string>;
  block: Block;
}

export interface Summary {
  source: string;
  dims: Record<string, number>;
  models: Model[];
}

export type Family = "attention" | "conv" | "custom" | "dense" | "embedding" | "norm" | "structure";

const FAMILIES: Record<string, Family> = {
  attention: "attention",
  mlp: "dense",
  swiglu: "dense",
  embedding: "embedding",
  "pos-embedding": "embedding",
  "tied-head": "embedding",
  layernorm: "norm",
  rmsnorm: "norm",
  groupnorm: "norm",
  batchnorm: "norm",
  conv: "conv",
  patches: "conv",
  router: "attention",
  layer: "custom",
};

/** The forms whose children all get the same input. */
export const BRANCHING = new Set(["sum", "product", "concat", "outputs"]);

/** The router of `experts` has parameters and no form of its own in the source. */
function routerOf({ line, arguments: { dim, count, top } }: Block): Block {
  const [width, experts] = [Number(dim), Number(count)];
  const settings = { arguments: {}, options: { [`of ${experts}`]: `top ${top}` }, children: [] };
  return { kind: "router", line, in: width, out: experts, params: width * experts, ...settings };
}

export const familyOf = (kind: string): Family => FAMILIES[kind] ?? "structure";

/** One place of a block in a model. Children are made on demand: references can fan out vastly. */
export class Item {
  #children?: Item[];

  private constructor(
    readonly block: Block,
    readonly parent: Item | null,
    private readonly definitions: Map<string, Block>,
    readonly id: string,
  ) {}

  static of(summary: Summary, model: Model): Item {
    const definitions = new Map(summary.models.map(({ name, block }) => [name, block]));
    const { block, name } = model;
    const { line, in: input, out, params, shape } = block;
    const reference = { kind: "reference", name, line, in: input, out, params, shape };
    const settings = { arguments: {}, options: {}, children: [] };
    return new Item({ ...reference, ...settings }, null, definitions, "0");
  }

  get children(): Item[] {
    const named = this.block.name === undefined ? undefined : this.definitions.get(this.block.name);
    const blocks = !named ? this.block.children : named.kind === "chain" ? named.children : [named];
    const router = this.block.kind === "experts" ? [routerOf(this.block)] : [];
    return (this.#children ??= [...router, ...blocks].map(
      (block, i) => new Item(block, this, this.definitions, `${this.id}.${i}`),
    ));
  }

  /** The items from the root down to this one. */
  get path(): Item[] {
    return [...(this.parent?.path ?? []), this];
  }

  get label(): string {
    return this.block.name ?? this.block.label ?? this.block.kind;
  }

  get family(): Family {
    return familyOf(this.block.kind);
  }

  /** How many times this block runs its body. */
  get count(): number {
    return this.block.kind === "repeat" ? Number(this.block.arguments.count) : 1;
  }

  /** How many copies of this block its parent holds. */
  get multiple(): number {
    const { kind, arguments: settings } = this.parent?.block ?? {};
    const copied = kind === "repeat" || (kind === "experts" && this.block.kind !== "router");
    return copied ? Number(settings!.count) : 1;
  }

  /** How many copies of this block the enclosing repeats and experts make. */
  get copies(): number {
    return this.parent ? this.parent.copies * this.multiple : 1;
  }

  /** The name that this block's output has among its parent's. */
  get output(): string | undefined {
    const names = this.parent?.block.kind === "outputs" && this.parent.block.arguments.names;
    return names ? String((names as string[])[this.parent!.children.indexOf(this)]) : undefined;
  }

  /** How many equal parts `total` adds up: those copies, times its own if it is a repeat. */
  get parts(): number {
    return this.copies * this.count;
  }

  get repeated(): boolean {
    return this.parts > 1 && this.total > 0;
  }

  get total(): number {
    return this.block.params && this.block.params * this.copies;
  }

  get share(): number {
    return this.total && this.total / this.path[0]!.total;
  }
}

/** The ids of the items to show open at first: level by level, while the view stays small. */
export function initiallyOpen(root: Item): Set<string> {
  const open = new Set<string>();
  const queue = [root];
  for (const item of queue) {
    if (item !== root && queue.length + item.children.length > 80) continue;
    open.add(item.id);
    queue.push(...item.children);
  }
  return open;
}

/** The parameters in one copy of `item`, by kind of layer. */
export function byKind(item: Item, known = new Map<Block, Map<string, number>>()) {
  let totals = known.get(item.block);
  if (totals) return totals;
  totals = new Map(item.children.length ? [] : [[item.block.kind, item.block.params]]);
  for (const child of item.children) {
    for (const [kind, params] of byKind(child, known)) {
      totals.set(kind, (totals.get(kind) ?? 0) + params * child.multiple);
    }
  }
  known.set(item.block, totals);
  return totals;
}

/** What the three views share. */
export interface ViewProps {
  root: Item;
  /** The names of the model's inputs, if it has named ones. */
  inputs?: string[];
  selected: Item;
  select: (item: Item) => void;
  open: Set<string>;
  /** Fold or unfold an item, and select it. */
  toggle: (item: Item) => void;
}
