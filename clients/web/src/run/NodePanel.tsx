import { useLayoutEffect, useRef } from "preact/hooks";
import { capitalised, duration, moment, plain } from "../format";
import { Question } from "../inbox/Question";
import { Icon } from "../ui/Icon";
import { Refusal } from "../ui/notices";
import { Facts, JsonSection, Section, ValueSection } from "../ui/sections";
import { StatusBadge, StatusBar } from "../ui/status";
import { Attempts } from "./Attempts";
import { NodeLinks, usageFacts } from "./details";
import type { Run } from "./model";
import type { Navigation } from "./navigation";
import type { RunNode } from "./node";
import { useNodeDetails, useNodeSpec } from "./nodeDetails";
import { NodeActions } from "./RunActions";
import { StatusNote } from "./StatusNote";

export function NodePanel({
  run,
  node,
  group,
  now,
  select,
  open,
}: Navigation & { run: Run; node: RunNode }) {
  const { state, children } = node;
  const spec = useNodeSpec(run, node);
  const { value: details, error } = useNodeDetails(run, node);
  const { id, type, label, params, depends_on, ...options } = spec ?? {};
  const [before, after] = [group.before(node), group.after(node)];
  const elapsed = node.elapsed(now);
  return (
    <>
      <header class="panel-header">
        <h2>{node.title}</h2>
        <StatusBadge status={node.status} />
        <button type="button" class="quiet" title="Close" onClick={() => select()}>
          <Icon name="close" />
        </button>
      </header>
      {state.question ? (
        <Question
          key={state.question.approvalId}
          runId={run.id}
          nodeId={node.id}
          request={state.question}
        />
      ) : (
        <StatusNote run={run} node={node} group={group} now={now} />
      )}
      <Facts
        facts={{
          Id: node.id !== node.title && <code>{node.id}</code>,
          Type: <code>{node.type}</code>,
          Started: state.start && moment(state.start),
          Duration: elapsed !== undefined && duration(elapsed),
          ...usageFacts(node),
          Follows: before.length > 0 && <NodeLinks nodes={before} />,
          "Leads to": after.length > 0 && <NodeLinks nodes={after} />,
        }}
      />
      {children.length > 0 && (
        <Section
          title="Children"
          action={
            <button type="button" class="link" onClick={() => open(node)}>
              Open
            </button>
          }
        >
          <StatusBar nodes={children} legend />
        </Section>
      )}
      {[...(state.streams ?? [])].map(([channel, stream]) => (
        <Stream key={channel} channel={channel} {...stream} />
      ))}
      <Refusal error={error} />
      <ValueSection
        title="Item"
        runId={run.id}
        value={{ text: details?.itemJson ?? "", stored: details?.storedItem, masked: true }}
      />
      <ValueSection
        title="Params"
        runId={run.id}
        value={{ text: details?.paramsJson ?? "", stored: details?.storedParams, masked: true }}
      />
      {details?.paramsProblem && (
        <>
          <Section title="Params">
            <small>{capitalised(details.paramsProblem)}</small>
          </Section>
          <JsonSection title="Params as written" value={params} />
        </>
      )}
      <ValueSection title="Output" runId={run.id} value={state.output} />
      <ValueSection title="Failed items" runId={run.id} value={state.failedItems} />
      <ValueSection title="Metadata" runId={run.id} value={state.metadata} />
      {Object.keys(options).length > 0 && <JsonSection title="Options" value={options} />}
      {!!details?.attempts.length && (
        <Attempts runId={run.id} attempts={details.attempts} now={now} />
      )}
      <NodeActions run={run} node={node} spec={spec} />
    </>
  );
}

/** Follows the end of the text, unless the reader has scrolled away from it. */
function Stream({ channel, text, cut }: { channel: string; text: string; cut: boolean }) {
  const element = useRef<HTMLPreElement>(null);
  const following = useRef(true);
  useLayoutEffect(() => {
    if (following.current) element.current?.scrollTo(0, element.current.scrollHeight);
  }, [text]);
  return (
    <Section title={`Stream: ${channel}`} action={cut && <small>Only the end is shown</small>}>
      <pre
        ref={element}
        class="stream"
        onScroll={({ currentTarget: { scrollTop, clientHeight, scrollHeight } }) => {
          following.current = scrollTop + clientHeight >= scrollHeight - 8;
        }}
      >
        {plain(text)}
      </pre>
    </Section>
  );
}
