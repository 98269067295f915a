import type { RefObject } from "preact";
import { useMemo, useRef } from "preact/hooks";
import { useLooseFocus } from "../ui/hooks";

interface Props {
  area: RefObject<HTMLTextAreaElement | null>;
  text: string;
  onChange(text: string): void;
}

/** A text area with line numbers, in which a new line keeps the indent. Tab still leaves it. */
export function CodeArea({ area, text, onChange }: Props) {
  const gutter = useRef<HTMLPreElement>(null);
  useLooseFocus(area);
  const lines = text.split("\n").length;
  const numbers = useMemo(
    () => Array.from({ length: lines }, (_, at) => at + 1).join("\n"),
    [lines],
  );

  function keepIndent(event: InputEvent) {
    if (event.inputType !== "insertLineBreak") return;
    const line = text.slice(0, area.current?.selectionStart).split("\n").at(-1) ?? "";
    const indent = /^ */.exec(line)?.[0];
    if (!indent) return;
    event.preventDefault();
    // Undo only knows of text that is inserted in this way.
    document.execCommand("insertText", false, `\n${indent}`);
  }

  return (
    <div class="code-area">
      <pre ref={gutter} aria-hidden="true">
        {numbers}
      </pre>
      <textarea
        ref={area}
        aria-label="Graph document"
        wrap="off"
        spellcheck={false}
        autocapitalize="off"
        value={text}
        onBeforeInput={keepIndent}
        onInput={(event) => onChange(event.currentTarget.value)}
        onScroll={(event) => gutter.current?.scrollTo(0, event.currentTarget.scrollTop)}
      />
    </div>
  );
}

export function selectRange(area: HTMLTextAreaElement, [start, end]: [number, number]) {
  const line = area.value.slice(0, start).split("\n").length;
  area.focus();
  area.setSelectionRange(start, end);
  area.scrollTop =
    line * Number.parseFloat(getComputedStyle(area).lineHeight) - area.clientHeight / 2;
}
