/** The parts that the side panel and the inbox are made of. */
import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { readStored } from "../api/engine";
import { size } from "../format";
import { hasMembers, parseExact } from "../json";
import type { Value } from "../run/node";
import { Icon } from "./Icon";
import { JsonTree } from "./JsonTree";
import { Problem } from "./notices";

interface SectionProps {
  title: string;
  action?: ComponentChildren;
  children: ComponentChildren;
}

export function Section({ title, action, children }: SectionProps) {
  return (
    <section class="section" aria-label={title}>
      <header>
        <h3>{title}</h3>
        {action}
      </header>
      {children}
    </section>
  );
}

/** Names and values. Those with no value are left out. */
export function Facts({ facts }: { facts: Record<string, ComponentChildren> }) {
  return (
    <dl class="facts">
      {Object.entries(facts)
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

/** Tells the reader that the stars in a text are not what the node really had. */
export const MaskNote = ({ text }: { text: string }) =>
  text.includes("***") ? <small>Secrets are masked as ***.</small> : null;

export function JsonSection({
  value,
  note,
  ...section
}: Omit<SectionProps, "children"> & { value: unknown; note?: ComponentChildren }) {
  if (value === undefined) return null;
  return (
    <Section {...section}>
      <div class={hasMembers(value) ? "json" : "json scalar"}>
        <JsonTree value={value} />
      </div>
      {note}
    </Section>
  );
}

function download(name: string, text: string) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** A value of a run. A large one is fetched only when it is asked for. */
export function ValueSection({
  title,
  runId,
  value,
}: {
  title: string;
  runId: string;
  value?: Value;
}) {
  const [fetched, setFetched] = useState<{ valueId?: string; text?: string; error?: unknown }>({});
  const stored = value?.stored;
  const text = stored && stored.valueId === fetched.valueId ? fetched.text : value?.text;
  const parsed = useMemo(() => (text ? parseExact(text) : undefined), [text]);
  if (text) {
    const name = `${title.toLowerCase()}.json`;
    const action = (
      <button
        type="button"
        class="quiet"
        title={`Download ${name}`}
        onClick={() => download(name, text)}
      >
        <Icon name="download" />
      </button>
    );
    const note = value?.masked && <MaskNote text={text} />;
    return <JsonSection title={title} value={parsed} action={action} note={note} />;
  }
  if (!stored) return null;
  const load = ({ valueId } = stored) =>
    readStored(runId, valueId).then(
      (whole) => setFetched({ valueId, text: whole }),
      (error) => setFetched({ error }),
    );
  return (
    <Section title={title}>
      <button type="button" onClick={() => load()}>
        Load {size(Number(stored.sizeBytes))}
      </button>
      <Problem error={fetched.error} />
    </Section>
  );
}
