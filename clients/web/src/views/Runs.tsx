import { engine } from "../api/engine";
import { usePolled } from "../api/polling";
import { capitalised, count, duration, millis, moment } from "../format";
import type { RunSummary } from "../gen/dagwire/v1/engine_pb";
import { adjust, href, hrefWith, route, runHref } from "../route";
import { RUN_STATUSES, type RunStatusName, runStatusName } from "../status";
import { useTitle } from "../ui/hooks";
import { Labels } from "../ui/Labels";
import { Empty, Loading, Refusal } from "../ui/notices";
import { StatusBadge } from "../ui/status";
import { Table } from "../ui/Table";

const PAGE_SIZE = 50;

/** Gives undefined if any part is not `key=value`. */
function parseLabels(text = ""): Record<string, string> | undefined {
  if (!text.trim()) return {};
  // A comma ends a pair only if another pair follows, so that a value may hold commas.
  const pairs = text.split(/,(?=[^,=]+=)/).map((pair) => /^\s*([^=]+?)\s*=\s*(.*?)\s*$/.exec(pair));
  if (pairs.every((pair) => pair !== null))
    return Object.fromEntries(pairs.map((pair) => pair.slice(1)));
}

export function Runs() {
  useTitle("Runs");
  const { status, name, labels, page } = route.value.query;
  const request = {
    status: RUN_STATUSES[status as RunStatusName],
    name: name?.trim(),
    labels: parseLabels(labels),
    pageSize: PAGE_SIZE,
    pageToken: page,
  };
  const { value, error } = usePolled(
    (options) => engine.listRuns(request, options),
    [status, name, labels, page],
  );
  const filter = (key: string, label: string, placeholder: string) => (
    <input
      type="text"
      aria-label={label}
      placeholder={placeholder}
      value={route.value.query[key] ?? ""}
      onInput={(event) => adjust({ [key]: event.currentTarget.value, page: undefined })}
    />
  );
  return (
    <div class="page">
      <h1>Runs</h1>
      <div class="filters">
        <nav class="segments" aria-label="Status">
          {[undefined, ...Object.keys(RUN_STATUSES)].map((choice) => (
            <a
              key={choice}
              href={hrefWith({ status: choice, page: undefined })}
              aria-current={choice === status}
            >
              {capitalised(choice ?? "all")}
            </a>
          ))}
        </nav>
        {filter("name", "Name", "Exact name")}
        {filter("labels", "Labels", "Labels: key=value, …")}
      </div>
      <Refusal error={error} />
      {!request.labels ? (
        <Empty title="That is not a label filter">
          Write each label as <code>key=value</code>.
        </Empty>
      ) : !value ? (
        !error && <Loading />
      ) : value.runs.length ? (
        <Table columns={["Run", "Status", "Labels", "Started"]} figures={["Duration", "Nodes"]}>
          {value.runs.map((run) => (
            <Row key={run.runId} run={run} />
          ))}
        </Table>
      ) : status || name || labels || page ? (
        <Empty title="No runs match">
          {name && "A name must match in full, and in case. "}
          <a href={href("runs")}>Clear the filters</a>
        </Empty>
      ) : (
        <Empty title="No runs yet">
          <a href={href("new")}>Write a graph here</a>, or send one with{" "}
          <code>dagwire submit FILE</code>.
        </Empty>
      )}
      <nav class="actions" aria-label="Pages">
        {page && (
          <a class="button" href={hrefWith({ page: undefined })}>
            Newest
          </a>
        )}
        {request.labels && value?.nextPageToken && (
          <a class="button" href={hrefWith({ page: value.nextPageToken })}>
            Older
          </a>
        )}
      </nav>
    </div>
  );
}

function Row({ run }: { run: RunSummary }) {
  const start = millis(run.startUnixMicros);
  return (
    <tr>
      <td>
        <a class="row-link" href={runHref(run.runId)}>
          <b>{run.name || "Unnamed run"}</b> <code>{run.runId.slice(-8)}</code>
        </a>
      </td>
      <td>
        <StatusBadge status={runStatusName(run.status)} />
      </td>
      <td>
        <Labels labels={run.labels} />
      </td>
      <td class="muted">{moment(start)}</td>
      <td class="figure">{duration((millis(run.endUnixMicros) || Date.now()) - start)}</td>
      <td class="figure">{count(run.nodeCount)}</td>
    </tr>
  );
}
