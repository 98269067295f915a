import { moment } from "../format";
import { Labels } from "../ui/Labels";
import { Note } from "../ui/notices";
import { Facts, JsonSection, MaskNote, Section, ValueSection } from "../ui/sections";
import { StatusBar } from "../ui/status";
import { FailureText, NodeLinks, usageFacts } from "./details";
import type { Run } from "./model";

export function RunPanel({ run }: { run: Run }) {
  const nodes = [...run.nodes.values()].slice(1);
  const asking = nodes.filter((node) => node.state.question);
  const failed = run.nodes.get(run.failedNode);
  const { input } = run.document;
  const { labels } = run.summary;
  return (
    <>
      <header class="panel-header">
        <h2>Run</h2>
      </header>
      {run.error && (
        <Note status={run.status === "failed" ? "failed" : "cancelled"}>
          {!run.end && <p>The run is stopping.</p>}
          <FailureText {...run.error} />
          {failed?.parent && <NodeLinks nodes={[failed]} />}
        </Note>
      )}
      {run.status === "paused" && (
        <Note status="paused">
          <p>Paused: no node starts until the run is resumed. {run.pauseReason}</p>
        </Note>
      )}
      {asking.length > 0 && (
        <Note status="waiting">
          <p>Waiting for a person to answer:</p>
          <NodeLinks nodes={asking} />
        </Note>
      )}
      {run.status === "waiting" && !asking.length && (
        <Note status="waiting">The run is open, and waits for its client to send more nodes.</Note>
      )}
      <Facts
        facts={{
          Id: <code>{run.id}</code>,
          Started: moment(run.start),
          Ended: run.end && moment(run.end),
          ...usageFacts(run.root),
          Labels: Object.keys(labels).length > 0 && <Labels labels={labels} />,
        }}
      />
      {nodes.length > 0 && (
        <Section title="Nodes">
          <StatusBar nodes={nodes} legend />
        </Section>
      )}
      <ValueSection title="Output" runId={run.id} value={run.output} />
      <JsonSection
        title="Input"
        value={input}
        note={run.masked && <MaskNote text={JSON.stringify(input ?? null)} />}
      />
      <small class="panel-hint">
        Select a node to see its details. The arrow keys move, <kbd>Enter</kbd> opens a parent and{" "}
        <kbd>Esc</kbd> goes back.
      </small>
    </>
  );
}
