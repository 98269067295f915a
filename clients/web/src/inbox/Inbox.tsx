import type { Polled } from "../api/polling";
import { millis, moment } from "../format";
import type { ListApprovalsResponse } from "../gen/dagwire/v1/engine_pb";
import { runHref } from "../route";
import { useTitle } from "../ui/hooks";
import { Empty, Loading, Refusal } from "../ui/notices";
import { StatusIcon } from "../ui/status";
import { Question } from "./Question";

export function Inbox({ value, error }: Polled<ListApprovalsResponse>) {
  useTitle("Inbox");
  return (
    <div class="page narrow" tabIndex={-1}>
      <h1>Inbox</h1>
      <Refusal error={error} />
      {!value && !error && <Loading />}
      {value?.approvals.length === 0 && (
        <Empty title="Nothing to answer">
          When a <code>human</code> node asks for approval, its question appears here.
        </Empty>
      )}
      {value?.approvals.map(
        ({ runId, nodeId, name, timeUnixMicros, request }) =>
          request && (
            <article key={`${runId} ${request.approvalId}`} class="sheet approval">
              <header>
                <StatusIcon status="waiting" />
                <a href={runHref(runId, { node: nodeId })}>
                  {name || "Unnamed run"} / {nodeId}
                </a>
                <small>{moment(millis(timeUnixMicros))}</small>
              </header>
              <Question runId={runId} nodeId={nodeId} request={request} />
            </article>
          ),
      )}
      {value?.nextPageToken && (
        <small>These are the oldest. More appear as they are answered.</small>
      )}
    </div>
  );
}
