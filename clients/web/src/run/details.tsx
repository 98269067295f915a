/** What the run's panel and a node's panel both show. */
import { cost, count, plain } from "../format";
import { hrefWith } from "../route";
import { StatusIcon } from "../ui/status";
import type { Failure, RunNode } from "./node";

const LINKS_SHOWN = 12;

export function NodeLinks({ nodes }: { nodes: readonly RunNode[] }) {
  return (
    <span class="chips">
      {nodes.slice(0, LINKS_SHOWN).map((node) => (
        <a key={node.id} class="chip" href={hrefWith({ node: node.id, in: undefined })}>
          <StatusIcon status={node.status} />
          <span>{node.parent?.id ? node.id : node.title}</span>
        </a>
      ))}
      {nodes.length > LINKS_SHOWN && <small>and {count(nodes.length - LINKS_SHOWN)} more</small>}
    </span>
  );
}

export const FailureText = ({ reason, message }: Failure) => (
  <p class="failure">
    {reason && <code>{reason}</code>} {plain(message)}
  </p>
);

export function usageFacts({ usage }: RunNode) {
  const { inputTokens, outputTokens } = usage;
  return {
    Tokens:
      inputTokens + outputTokens > 0 && `${count(inputTokens)} in, ${count(outputTokens)} out`,
    Cost: usage.cost > 0 && cost(usage.cost),
  };
}
