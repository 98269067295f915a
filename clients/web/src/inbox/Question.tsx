import { useMemo } from "preact/hooks";
import { useAction } from "../api/action";
import { engine } from "../api/engine";
import { caller, may } from "../api/session";
import { millis, moment } from "../format";
import { Role } from "../gen/dagwire/v1/access_pb";
import { Decision } from "../gen/dagwire/v1/engine_pb";
import type { HumanApprovalRequest } from "../gen/dagwire/v1/events_pb";
import { parseExact } from "../json";
import { entered, Field } from "../ui/forms";
import { useStored } from "../ui/hooks";
import { Note, Problem } from "../ui/notices";
import { Facts, ValueSection } from "../ui/sections";
import { type Schema, SchemaFields, valueAt, wholeForm } from "./SchemaFields";

interface Props {
  runId: string;
  nodeId: string;
  request: HumanApprovalRequest;
}

/** What a `human` node asks, and the form that answers it. */
export function Question(props: Props) {
  const { prompt, contextJson, storedContext, approvers, dueUnixMicros, barred } = props.request;
  const objection = may(Role.APPROVE)
    ? objectionTo(caller.value?.name, props.request)
    : "Your token may not answer approvals.";
  return (
    <div class="question">
      <p class="prompt">{prompt}</p>
      <Facts
        facts={{
          Approvers: approvers.join(", "),
          "Not by": barred && `${barred}, who submitted the run`,
          "Answer by": dueUnixMicros > 0 && moment(millis(dueUnixMicros)),
        }}
      />
      <ValueSection
        title="Context"
        runId={props.runId}
        value={{ text: contextJson, stored: storedContext }}
      />
      {objection ? <small>{objection}</small> : <Answer {...props} />}
    </div>
  );
}

/** Why the server would refuse an answer in this name. */
function objectionTo(name: string | undefined, { approvers, barred }: HumanApprovalRequest) {
  if (!name) return undefined;
  if (name === barred) return `${name} submitted the run, so another must answer.`;
  if (approvers.length && !approvers.includes(name)) return `${name} is not among the approvers.`;
}

function Answer({ runId, nodeId, request }: Props) {
  const { approvalId, schemaJson } = request;
  const { busy, error, perform } = useAction();
  const [responder, setResponder] = useStored(localStorage, "responder");
  const objection = !caller.value?.name && objectionTo(responder, request);
  const data = useMemo(
    () => (schemaJson ? wholeForm(parseExact(schemaJson) as Schema) : undefined),
    [schemaJson],
  );

  function send(form: HTMLFormElement, decision: Decision) {
    const field = entered(form);
    const withData = data && decision === Decision.APPROVE;
    // The form is about to go, and would take the focus with it.
    const surroundings = form.closest<HTMLElement>("[tabindex]");
    perform([decision, ...new FormData(form)], async (requestId) => {
      await engine.respondApproval({
        runId,
        nodeId,
        approvalId,
        requestId,
        decision,
        responder,
        comment: field("comment"),
        dataJson: withData ? JSON.stringify(valueAt(data, field)) : "",
      });
      surroundings?.focus({ preventScroll: true, focusVisible: false });
    });
  }

  // Both are plain buttons, so that Enter in a field never decides anything.
  const approve = (form: HTMLFormElement | null) =>
    form?.reportValidity() && send(form, Decision.APPROVE);
  function reject(form: HTMLFormElement | null) {
    const name = form?.elements.namedItem("responder") as HTMLInputElement | null;
    if (form && (name?.reportValidity() ?? true)) send(form, Decision.REJECT);
  }

  return (
    <form class="form" onSubmit={(event) => event.preventDefault()}>
      {data && <SchemaFields schemaField={data} />}
      <div class="columns">
        {!caller.value?.name && (
          <Field label="Your name">
            <input
              name="responder"
              required
              value={responder}
              onInput={(event) => setResponder(event.currentTarget.value)}
            />
          </Field>
        )}
        <Field label="Comment (optional)">
          <input name="comment" autocomplete="off" />
        </Field>
      </div>
      {objection && <Note status="waiting">{objection}</Note>}
      <Problem error={error} />
      <div class="actions">
        <button
          type="button"
          class="primary"
          onClick={(event) => approve(event.currentTarget.form)}
        >
          Approve
        </button>
        <button
          type="button"
          aria-disabled={busy}
          onClick={(event) => reject(event.currentTarget.form)}
        >
          Reject
        </button>
      </div>
    </form>
  );
}
