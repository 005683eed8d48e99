import type { KeyboardEvent } from "react";
import { dims, endsInNames, tally } from "./format";
import { BRANCHING, type Item, type ViewProps } from "./model";
import { Chevron, onKeys, Tags } from "./parts";

type Props = ViewProps & { item: Item };

const COLUMN = "flex flex-col items-center";

const SIGNS: Record<string, string> = { sum: "+", product: "×", concat: "‖" };

export function Flow(props: ViewProps) {
  const { root, inputs } = props;
  const wide = (n: number | null) => (n ? `, ${n} wide` : "");
  const input = root.block.in === null ? "token ids" : `input${wide(root.block.in)}`;
  return (
    <div className={`${COLUMN} mx-auto w-max px-2 py-6 sm:px-6`} onKeyDown={moveFocus}>
      <Terminal text={inputs ? `inputs: ${inputs.join(", ")}` : input} />
      <Sequence {...props} item={root} />
      {!endsInNames(root.block) && (
        <>
          <Wire arrow />
          <Terminal text={`output${wide(root.block.out)}`} />
        </>
      )}
    </div>
  );
}

function moveFocus(event: KeyboardEvent<HTMLElement>) {
  const buttons = [...event.currentTarget.querySelectorAll("button")];
  const i = buttons.findIndex((button) => button === event.target);
  onKeys(event, {
    ArrowDown: () => buttons[i + 1]?.focus(),
    ArrowUp: () => buttons[i - 1]?.focus(),
  });
}

function Sequence(props: Props) {
  return props.item.children.map((item) => <Step key={item.id} {...props} item={item} />);
}

function Step(props: Props) {
  const { children, block } = props.item;
  if (children.length === 0) return <Layer {...props} />;
  return block.kind === "residual" ? <Residual {...props} /> : <Group {...props} />;
}

/** What an open group shows. */
function Contents(props: Props) {
  const { kind, arguments: settings } = props.item.block;
  const [first, ...rest] = props.item.children.map((item) => (
    <Step key={item.id} {...props} item={item} />
  ));
  if (BRANCHING.has(kind)) return <Branches {...props} />;
  if (kind === "experts") {
    return (
      <>
        {first}
        <Wire />
        <div
          data-experts
          className={`${COLUMN} border-accent bg-card stacked rounded-2xl border px-2 sm:px-4`}
        >
          {rest}
          <Wire />
        </div>
        <Wire arrow />
        <Merge
          sign="Σ"
          label={`the weighted sum of ${settings.top} of ${settings.count} experts`}
        />
      </>
    );
  }
  if (kind === "let") {
    return (
      <>
        {first}
        <Wire arrow />
        <Terminal text={`kept as ${settings.name}`} />
        <span className="h-4" />
        <Terminal text="the input again" />
        {rest}
      </>
    );
  }
  return [first, ...rest];
}

/** Columns side by side, between a wire that forks and one that joins them. */
function Branches(props: Props) {
  const { children, block } = props.item;
  const sign = SIGNS[block.kind];
  const rail = (i: number) => (
    <span aria-hidden className="grid h-[1.5px] w-full grid-cols-2">
      <span className={i > 0 ? "bg-wire" : ""} />
      <span className={i < children.length - 1 ? "bg-wire" : ""} />
    </span>
  );
  return (
    <>
      <Wire />
      <div className="grid auto-cols-fr grid-flow-col">
        {children.map((item, i) => (
          <div key={item.id} data-branch className={COLUMN}>
            {rail(i)}
            <div className={`${COLUMN} flex-1 px-1.5`}>
              <Step {...props} item={item} />
              <span aria-hidden className="bg-wire min-h-4 w-[1.5px] flex-1" />
              {item.output && <Terminal text={item.output} />}
            </div>
            {sign && rail(i)}
          </div>
        ))}
      </div>
      {sign && <Wire arrow />}
      {sign && <Merge sign={sign} label={`the ${block.kind} of the branches`} />}
    </>
  );
}

function Merge({ sign, label }: { sign: string; label: string }) {
  return (
    <span
      role="img"
      aria-label={label}
      className="border-muted text-muted bg-card grid size-6 place-items-center rounded-full border-[1.5px] leading-none"
    >
      {sign}
    </span>
  );
}

function Layer({ item, selected, select }: Props) {
  return (
    <>
      <Wire arrow width={item.block.in || null} />
      <button
        data-family={item.family}
        aria-current={item === selected}
        onFocus={() => select(item)}
        onClick={() => select(item)}
        className="tinted w-56 min-w-min rounded-lg sm:w-80 in-data-branch:w-40! px-3 py-1.5 text-left"
      >
        <span className="flex flex-wrap items-baseline gap-x-2">
          <span className="font-medium whitespace-nowrap">{item.label}</span>
          <span className="text-muted font-mono text-xs">{dims(item)}</span>
          <span className="ml-auto font-mono text-xs whitespace-nowrap">
            {item.block.kind === "tied-head" ? "shared" : item.total > 0 && tally(item)}
          </span>
        </span>
        <span className="my-0.5 flex flex-wrap gap-1 empty:hidden">
          <Tags block={item.block} />
        </span>
      </button>
    </>
  );
}

function Residual(props: Props) {
  const { item, selected, select } = props;
  return (
    <>
      <Wire />
      <div className={`${COLUMN} relative px-4 sm:px-7`}>
        <div
          data-skip
          className="border-wire absolute top-0 right-0 bottom-[11px] left-1/2 rounded-r-xl border-[1.5px] border-l-0"
        />
        <span className="bg-wire absolute -top-[3px] size-[7px] rounded-full" />
        <div className={`${COLUMN} relative`}>
          <Sequence {...props} />
          <Wire arrow />
          <button
            aria-label="residual: add the input"
            aria-current={item === selected}
            onFocus={() => select(item)}
            onClick={() => select(item)}
            className="bg-card text-muted hover:text-ink aria-[current=true]:bg-accent/20 aria-[current=true]:text-accent size-6 rounded-full"
          >
            <svg
              viewBox="0 0 24 24"
              aria-hidden
              fill="none"
              stroke="currentColor"
              strokeWidth="1.5"
            >
              <circle cx="12" cy="12" r="11.2" />
              <path d="M12 6v12M6 12h12" />
            </svg>
          </button>
        </div>
      </div>
    </>
  );
}

function Group(props: Props) {
  const { item, selected, select, open, toggle } = props;
  const [expanded, repeat] = [open.has(item.id), ["repeat", "recur"].includes(item.block.kind)];
  const border = repeat ? "border-accent border-[1.5px] border-dashed" : "border-rule border";
  return (
    <>
      <Wire arrow={!expanded} />
      <div
        data-group={item.block.kind}
        data-family={item.family}
        className={`${COLUMN} ${border} min-w-56 rounded-2xl sm:min-w-80 in-data-branch:min-w-40! ${repeat ? "bg-accent/4" : "bg-card"}`}
      >
        {/* An open heading keeps to the left of the wire, which runs on past it. */}
        <div className={`grid w-full ${expanded ? "grid-cols-[1fr_1.5px_1fr]" : ""}`}>
          <button
            aria-expanded={expanded}
            aria-current={item === selected}
            onFocus={() => select(item)}
            // A click that no pointer made comes from a key or a screen reader.
            onClick={(event) => (event.detail ? select(item) : toggle(item))}
            className={`aria-[current=true]:bg-accent/15 m-1 flex items-start rounded-xl pr-1.5 text-xs ${expanded ? "justify-self-start" : "p-1"}`}
          >
            <Chevron open={expanded} fold={() => toggle(item)} />
            <span
              className={`flex flex-wrap items-center gap-x-1.5 gap-y-0.5 py-1 ${expanded ? "max-w-min sm:max-w-40" : "flex-1"}`}
            >
              <span className="font-semibold whitespace-nowrap">
                {item.label} <span className="text-accent font-mono">{dims(item)}</span>
              </span>
              <Tags block={item.block} />
              {!expanded && (
                <span className="ml-auto font-mono whitespace-nowrap">{tally(item)}</span>
              )}
            </span>
          </button>
          {expanded && <span aria-hidden className="bg-wire" />}
        </div>
        {expanded && (
          <div className={`${COLUMN} px-2 sm:px-5`}>
            <Contents {...props} />
            {endsInNames(item.block) ? <span className="h-4" /> : <Wire />}
          </div>
        )}
      </div>
    </>
  );
}

function Wire({ arrow = false, width = null }: { arrow?: boolean; width?: number | null }) {
  return (
    <span aria-hidden className="bg-wire relative h-5 w-[1.5px]">
      {arrow && (
        <span className="border-t-wire absolute bottom-0 left-1/2 -translate-x-1/2 border-x-4 border-t-6 border-x-transparent" />
      )}
      <span className="text-muted absolute right-2.5 font-mono text-[10px] leading-5">{width}</span>
    </span>
  );
}

function Terminal({ text }: { text: string }) {
  return (
    <span className="border-wire text-muted rounded-full border px-3 py-1 font-mono text-xs">
      {text}
    </span>
  );
}
