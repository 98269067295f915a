import { Code } from "@connectrpc/connect";
import { useMemo } from "preact/hooks";
import { hasCode } from "../api/engine";
import { capitalised, counted, duration, moment } from "../format";
import { GraphView } from "../graph/GraphView";
import { adjust, go, href, hrefWith, route } from "../route";
import { useNow, useTitle } from "../ui/hooks";
import { Icon } from "../ui/Icon";
import { Empty, Loading, Problem, Refusal } from "../ui/notices";
import { StatusBadge } from "../ui/status";
import { useRun } from "./following";
import { ChildGroup } from "./group";
import type { Run } from "./model";
import { NodePanel } from "./NodePanel";
import type { Navigation } from "./navigation";
import type { RunNode } from "./node";
import { RunActions } from "./RunActions";
import { RunPanel } from "./RunPanel";
import { Timeline } from "./Timeline";

const VIEWS = ["graph", "timeline"];

export function RunView({ runId }: { runId: string }) {
  const { run, error } = useRun(runId);
  useTitle(run ? `${run.summary.name || runId} (${run.status})` : runId);
  if (hasCode(error, Code.NotFound)) {
    return (
      <Empty title="There is no such run">
        It may have been deleted, or belong to another namespace.{" "}
        <a href={href("runs")}>See all runs</a>
      </Empty>
    );
  }
  if (run) return <LiveRun run={run} error={error} />;
  return error ? <Problem error={error} /> : <Loading />;
}

const childrenHref = (parent: RunNode) => hrefWith({ in: parent.id, node: undefined });

function LiveRun({ run, error }: { run: Run; error: unknown }) {
  const { query } = route.value;
  const selected = query.node ? run.nodes.get(query.node) : undefined;
  const parent = selected?.parent ?? run.nodes.get(query.in ?? "") ?? run.root;
  const group = useMemo(() => new ChildGroup(parent.children), [parent.children]);
  const now = Math.max(useNow(!run.end), run.lastTime);
  const view = query.view ?? "graph";

  const navigation: Navigation = {
    group,
    now,
    selected,
    select: (node) => adjust({ node: node?.id, in: node ? undefined : parent.id }),
    open: (node) => go(childrenHref(node)),
  };
  const View = view === "timeline" ? Timeline : GraphView;
  return (
    <div class="run">
      <header class="run-header">
        <h1>{run.summary.name || "Unnamed run"}</h1>
        <StatusBadge status={run.status} />
        {run.summary.labels["dagwire.dry_run"] && (
          <b class="dry-run" title="Only nodes without side effects really run">
            Dry run
          </b>
        )}
        <p class="run-facts">
          <span>{moment(run.start)}</span>
          <span>{duration((run.end ?? now) - run.start)}</span>
          <span>{counted(run.nodes.size - 1, "node")}</span>
        </p>
        <RunActions run={run} />
      </header>
      <section class="stage">
        <div class="stage-bar">
          <nav class="segments" aria-label="View">
            {VIEWS.map((name) => (
              <a key={name} href={hrefWith({ view: name })} aria-current={name === view}>
                {capitalised(name)}
              </a>
            ))}
          </nav>
          {parent.parent && (
            <nav class="crumbs" aria-label="Parents">
              {parent.lineage.map((node) => (
                <a key={node.id} href={childrenHref(node)} aria-current={node === parent}>
                  {node.parent && <Icon name="right" />}
                  {node.name || "Run"}
                </a>
              ))}
            </nav>
          )}
        </div>
        <Refusal error={error} />
        <div class="stage-view">
          {!parent.children.length ? (
            <Empty title="No nodes yet">They appear here as they are added.</Empty>
          ) : (
            <View key={parent.id} {...navigation} />
          )}
        </div>
      </section>
      <aside class="panel" aria-label="Details" tabIndex={-1} key={selected?.id}>
        {selected ? (
          <NodePanel run={run} node={selected} {...navigation} />
        ) : (
          <RunPanel run={run} />
        )}
      </aside>
    </div>
  );
}
