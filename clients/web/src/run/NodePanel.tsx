import { useLayoutEffect, useRef } from "preact/hooks";
import { capitalised, duration, moment, plain } from "../format";
import { Question } from "../inbox/Question";
import { Icon } from "../ui/Icon";
import { Facts, JsonSection, Section, ValueSection } from "../ui/sections";
import { StatusBadge, StatusBar, StatusIcon } from "../ui/status";
import { FailureText, NodeLinks, usageFacts } from "./details";
import type { Run } from "./model";
import type { Navigation } from "./navigation";
import { attemptStatus, type RunNode } from "./node";
import { NodeActions } from "./RunActions";
import { StatusNote } from "./StatusNote";

const ATTEMPTS_SHOWN = 50;

export function NodePanel({
  run,
  node,
  group,
  now,
  select,
  open,
}: Navigation & { run: Run; node: RunNode }) {
  const { state, children } = node;
  const spec = group.plan.specOf(node);
  const { id, type, label, params, depends_on, ...options } = spec ?? {};
  const [before, after] = [group.before(node), group.after(node)];
  const elapsed = node.elapsed(now);
  return (
    <>
      <header class="panel-header">
        <h2>{node.title}</h2>
        <StatusBadge status={node.shownStatus} />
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
      <ValueSection title="Output" runId={run.id} value={state.output} />
      <ValueSection title="Failed items" runId={run.id} value={state.failedItems} />
      <ValueSection title="Metadata" runId={run.id} value={{ text: state.metadata ?? "" }} />
      <JsonSection title="Params" value={params} />
      {Object.keys(options).length > 0 && <JsonSection title="Options" value={options} />}
      {node.attempts.length > 0 && <Attempts node={node} now={now} />}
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

function Attempts({ node, now }: { node: RunNode; now: number }) {
  return (
    <Section title="Attempts">
      <ol class="attempts">
        {node.attempts.slice(-ATTEMPTS_SHOWN).map((attempt) => {
          const status = attemptStatus(node, attempt);
          return (
            <li key={attempt.number} title={moment(attempt.start)}>
              <StatusIcon status={status} />
              <span>
                {attempt.number}. {capitalised(status)}
                {attempt.workerId && ` on worker ${attempt.workerId}`}
              </span>
              <small>{duration((attempt.end ?? now) - attempt.start)}</small>
              {attempt.error && <FailureText {...attempt.error} />}
            </li>
          );
        })}
      </ol>
    </Section>
  );
}
