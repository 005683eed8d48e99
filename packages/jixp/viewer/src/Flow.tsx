import { Fragment, type KeyboardEvent } from "react";
import { compact, dims } from "./format";
import type { Item, ViewProps } from "./model";
import { Chevron, onKeys, Tags } from "./parts";

type Props = ViewProps & { item: Item };

const COLUMN = "flex flex-col items-center";

export function Flow(props: ViewProps) {
  const { block } = props.root;
  return (
    <div className={`${COLUMN} mx-auto w-max p-6`} onKeyDown={moveFocus}>
      <Terminal text={block.in === null ? "token ids" : `input, ${block.in} wide`} />
      <Sequence {...props} item={props.root} />
      <Wire arrow />
      <Terminal text={`output, ${block.out} wide`} />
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
  return props.item.children.map((item) => (
    <Fragment key={item.id}>
      {item.children.length === 0 ? (
        <Layer {...props} item={item} />
      ) : item.block.kind === "residual" ? (
        <Residual {...props} item={item} />
      ) : (
        <Group {...props} item={item} />
      )}
    </Fragment>
  ));
}

function Layer({ item, selected, select }: Props) {
  return (
    <>
      <Wire arrow width={item.block.in} />
      <button
        data-family={item.family}
        aria-current={item === selected}
        onFocus={() => select(item)}
        onClick={() => select(item)}
        className="tinted w-72 rounded-lg px-3 py-1.5 text-left"
      >
        <span className="flex items-baseline gap-2">
          <span className="font-medium whitespace-nowrap">{item.label}</span>
          <span className="text-muted flex-1 truncate font-mono text-xs">{dims(item)}</span>
          <span className="font-mono text-xs">
            {item.block.kind === "tied-head" ? "shared" : compact(item.total)}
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
  const { item, select } = props;
  return (
    <>
      <Wire />
      <div className={`${COLUMN} relative px-7`}>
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
            onFocus={() => select(item)}
            onClick={() => select(item)}
            className="bg-card text-muted hover:text-ink size-6 rounded-full"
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
  const { item, select, open, toggle } = props;
  const [expanded, repeat] = [open.has(item.id), item.block.kind === "repeat"];
  const border = repeat ? "border-accent border-[1.5px] border-dashed" : "border-rule border";
  return (
    <>
      <Wire arrow={!expanded} />
      <div
        data-group={item.block.kind}
        data-family={item.family}
        className={`${COLUMN} ${border} relative min-w-72 rounded-2xl ${repeat ? "bg-accent/4" : "bg-card"} ${expanded ? "px-5" : ""}`}
      >
        <button
          aria-expanded={expanded}
          onFocus={() => select(item)}
          onClick={() => toggle(item)}
          className={`flex items-center gap-1.5 rounded-lg text-xs ${expanded ? "absolute top-1.5 left-2 max-w-[calc(50%-1rem)] p-1" : "w-full p-3"}`}
        >
          <Chevron open={expanded} />
          <span className="truncate font-semibold">{item.label}</span>
          <span className="text-accent font-mono font-semibold">{dims(item)}</span>
          <Tags block={item.block} />
          {!expanded && <span className="ml-auto font-mono">{compact(item.total)}</span>}
        </button>
        {expanded && (
          <>
            <Wire />
            <Sequence {...props} />
            <Wire />
          </>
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
