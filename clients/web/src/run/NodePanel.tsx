import { useLayoutEffect, useRef } from "preact/hooks";
import { capitalised, duration, moment, plain } from "../format";
import { Question } from "../inbox/Question";
import { Icon } from "../ui/Icon";
import { Facts, JsonSection, Section, ValueSection } from "../ui/sections";
import { StatusBadge, StatusIcon, Tally } from "../ui/status";
import type { Browsing } from "./browsing";
import { FailureText, NodeLinks, usageFacts } from "./details";
import type { Run } from "./model";
import { attemptStatus, type RunNode } from "./node";
import { NodeActions } from "./RunActions";
import { Standing } from "./Standing";

const ATTEMPTS_SHOWN = 50;

export function NodePanel({
  run,
  node,
  family,
  now,
  select,
  open,
}: Browsing & { run: Run; node: RunNode }) {
  const { round, children } = node;
  const spec = family.plan.specOf(node);
  const { id, type, label, params, depends_on, ...options } = spec ?? {};
  const [before, after] = [family.before(node), family.after(node)];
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
      {round.question ? (
        <Question
          key={round.question.approvalId}
          runId={run.id}
          nodeId={node.id}
          request={round.question}
        />
      ) : (
        <Standing run={run} node={node} family={family} now={now} />
      )}
      <Facts
        facts={{
          Id: node.id !== node.title && <code>{node.id}</code>,
          Type: <code>{node.type}</code>,
          Started: round.start && moment(round.start),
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
          <Tally nodes={children} legend />
        </Section>
      )}
      {[...(round.streams ?? [])].map(([channel, stream]) => (
        <Stream key={channel} channel={channel} {...stream} />
      ))}
      <ValueSection title="Output" runId={run.id} value={round.output} />
      <ValueSection title="Failed items" runId={run.id} value={round.failedItems} />
      <ValueSection title="Metadata" runId={run.id} value={{ text: round.metadata ?? "" }} />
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
