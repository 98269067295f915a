/** Shows a value. Whatever it holds goes into the page as text. */
import { useState } from "preact/hooks";
import { count, counted } from "../format";
import { hasMembers } from "../json";

const MEMBERS_AT_ONCE = 50;
const CHARS_AT_ONCE = 4000;
/** Deeper or longer than this, a member starts closed. */
const OPEN_DEPTH = 3;
const OPEN_MEMBERS = 12;

export function JsonTree({ value, depth = 0 }: { value: unknown; depth?: number }) {
  const [portions, setPortions] = useState(1);
  const more = (left: number, noun: string) =>
    left > 0 && (
      <button type="button" class="link" onClick={() => setPortions(portions * 4)}>
        Show more ({counted(left, noun)} left)
      </button>
    );

  if (typeof value === "string") {
    const shown = portions * CHARS_AT_ONCE;
    const text = value.slice(0, shown);
    return (
      <span class="json-string">
        {text.includes("\n") ? <span class="json-lines">{text}</span> : `"${text}"`}
        {more(value.length - shown, "character")}
      </span>
    );
  }
  const keys = hasMembers(value) ? Object.keys(value) : [];
  if (!hasMembers(value) || !keys.length) {
    return <span class="json-literal">{JSON.stringify(value)}</span>;
  }
  const shown = portions * MEMBERS_AT_ONCE;
  return (
    <div>
      {keys.slice(0, shown).map((key) => (
        <Member key={key} name={key} value={value[key]} depth={depth + 1} among={keys.length} />
      ))}
      {more(keys.length - shown, "member")}
    </div>
  );
}

function Member(props: { name: string; value: unknown; depth: number; among: number }) {
  const { name, value, depth, among } = props;
  const size = hasMembers(value) ? Object.keys(value).length : 0;
  const [open, setOpen] = useState(depth < OPEN_DEPTH && Math.max(size, among) <= OPEN_MEMBERS);
  const key = <span class="json-key">{name}: </span>;
  if (!size) {
    return (
      <div class="json-member">
        {key}
        <JsonTree value={value} />
      </div>
    );
  }
  return (
    <details open={open} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        {key}
        <small>{Array.isArray(value) ? `[${count(size)}]` : `{${count(size)}}`}</small>
      </summary>
      {open && <JsonTree value={value} depth={depth} />}
    </details>
  );
}
