import { allPages, engine } from "../api/engine";
import { usePolled } from "../api/polling";
import { count } from "../format";
import type { Worker } from "../gen/dagwire/v1/worker_pb";
import { useTitle } from "../ui/hooks";
import { Empty, Loading, Refusal } from "../ui/notices";
import { StatusBadge } from "../ui/status";
import { Table } from "../ui/Table";

export function Workers() {
  useTitle("Workers");
  const { value, error } = usePolled((options) =>
    Promise.all([
      allPages((pageToken) => engine.listWorkers({ pageToken }, options)),
      allPages((pageToken) => engine.listNodeTypes({ pageToken }, options)),
    ]),
  );
  const workers = value?.[0].flatMap((page) => page.workers);
  const types = value?.[1].flatMap((page) => page.types) ?? [];
  const served = new Set(workers?.flatMap((w) => (w.connected && !w.draining ? w.types : [])));
  return (
    <div class="page">
      <h1>Workers</h1>
      <Refusal error={error} />
      {!workers ? (
        !error && <Loading />
      ) : workers.length ? (
        <Table columns={["Worker", "State", "Types"]} figures={["Running"]}>
          {workers.map((worker) => (
            <Row key={worker.workerId} worker={worker} />
          ))}
        </Table>
      ) : (
        <Empty title="No workers are connected">
          A worker runs your own node types in its own process. Start one with{" "}
          <code>dagwire worker</code>.
        </Empty>
      )}
      {types.length > 0 && (
        <>
          <h2>Node types</h2>
          <Table columns={["Type", "Runs on", "Description"]}>
            {types.map(({ name, description, remote, disabledReason }) => (
              <tr key={name}>
                <td>
                  <code>{name}</code>
                </td>
                <td>
                  {disabledReason ? (
                    <StatusBadge status="cancelled" text="Not allowed" />
                  ) : remote && !served.has(name) ? (
                    <StatusBadge status="waiting" text="No worker" />
                  ) : remote ? (
                    "Workers"
                  ) : (
                    "Server"
                  )}
                </td>
                <td class="prose">
                  {description} {disabledReason && <small>{disabledReason}</small>}
                </td>
              </tr>
            ))}
          </Table>
        </>
      )}
    </div>
  );
}

function Row({ worker }: { worker: Worker }) {
  const { workerId, name, types, running, capacity, connected, draining } = worker;
  return (
    <tr>
      <td>
        <b>{name}</b>&ensp;<code class="muted">{workerId}</code>
      </td>
      <td>
        {!connected ? (
          <StatusBadge status="waiting" text="Away" />
        ) : draining ? (
          <StatusBadge status="paused" text="Draining" />
        ) : (
          <StatusBadge status="completed" text="Connected" />
        )}
      </td>
      <td>
        <span class="chips">
          {types.map((type) => (
            <span key={type} class="chip">
              {type}
            </span>
          ))}
        </span>
      </td>
      <td class="figure">
        {count(running)} of {count(capacity)}
      </td>
    </tr>
  );
}
