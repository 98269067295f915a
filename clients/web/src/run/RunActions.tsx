import { useState } from "preact/hooks";
import { useAction } from "../api/action";
import { engine } from "../api/engine";
import { may } from "../api/session";
import { Role } from "../gen/dagwire/v1/access_pb";
import { hasMembers, indented, parseEntered } from "../json";
import { go, href, runHref } from "../route";
import { hasEnded } from "../status";
import { AskingButton, type Entered, Field, JsonField } from "../ui/forms";
import { Problem } from "../ui/notices";
import type { NodeSpec } from "./document";
import type { Run } from "./model";
import type { RunNode } from "./node";

const SUGGESTED_NODES = 500;

export function RunActions({ run }: { run: Run }) {
  const { busy, error, perform } = useAction();
  if (!may(Role.SUBMIT)) return null;
  const runId = run.id;
  const paused = run.status === "paused";
  const toggle = (requestId: string) =>
    paused ? engine.resumeRun({ runId, requestId }) : engine.pauseRun({ runId, requestId });
  return (
    <div class="actions">
      <Problem error={error} />
      {run.end ? (
        <Retry run={run} />
      ) : (
        <>
          <button
            type="button"
            aria-disabled={busy}
            onClick={() => perform(`${run.sequence}`, toggle)}
          >
            {paused ? "Resume" : "Pause"}
          </button>
          <AskingButton
            label="Cancel"
            title="Cancel this run?"
            confirm="Cancel run"
            danger
            send={(field, requestId) =>
              engine.cancelRun({
                runId,
                requestId,
                reason: field("reason"),
                force: !!field("force"),
              })
            }
          >
            <p>Its unfinished nodes stop, and then its clean-up nodes run.</p>
            <Reason />
            <label class="check">
              <input type="checkbox" name="force" />
              Cancel the clean-up nodes too
            </label>
          </AskingButton>
        </>
      )}
      <Fork run={run} />
      <a class="button" href={href("new", { from: runId })}>
        Edit a copy
      </a>
    </div>
  );
}

export function NodeActions({ run, node, spec }: { run: Run; node: RunNode; spec?: NodeSpec }) {
  if (!may(Role.SUBMIT)) return null;
  const topLevel = node.parent === run.root;
  return (
    <div class="actions">
      {!hasEnded(node.status) && (
        <AskingButton
          label="Cancel node"
          title={`Cancel ${node.id}?`}
          confirm="Cancel node"
          danger
          send={(field, requestId) =>
            engine.cancelNode({
              runId: run.id,
              nodeId: node.id,
              requestId,
              reason: field("reason"),
            })
          }
        >
          <p>That fails the run, unless the node is allowed to fail.</p>
          <Reason />
        </AskingButton>
      )}
      {topLevel && run.end && <Retry run={run} from={node} />}
      {spec && <Fork run={run} from={node} params={spec.params} />}
    </div>
  );
}

const Reason = () => (
  <Field label="Reason">
    <input name="reason" placeholder="Optional" />
  </Field>
);

const fromNodes = (field: Entered) => (field("from") ? [field("from")] : []);

function FromNode({ run, from, required }: { run: Run; from?: RunNode; required?: boolean }) {
  return (
    <Field
      label="From node"
      hint="This node and everything after it run again, even if they had completed."
    >
      <input
        name="from"
        list="node-ids"
        required={required}
        placeholder={required ? "" : "Optional"}
        defaultValue={from?.id}
      />
      <datalist id="node-ids">
        {run.root.children.slice(0, SUGGESTED_NODES).map(({ id }) => (
          <option key={id} value={id} />
        ))}
      </datalist>
    </Field>
  );
}

function budgetOf(field: Entered) {
  const [tokens, nodes] = ["tokens", "nodes"].map((part) =>
    field(part) ? BigInt(field(part)) : undefined,
  );
  return { tokens, nodes, cost: field("cost") ? Number(field("cost")) : undefined };
}

/** The server refuses a retry whose budget is spent, and says so, unless it gets a new one. */
function NewBudget() {
  const [replace, setReplace] = useState(false);
  return (
    <>
      <label class="check">
        <input
          type="checkbox"
          name="replace"
          onChange={(event) => setReplace(event.currentTarget.checked)}
        />
        Replace the budget
      </label>
      {replace && (
        <fieldset class="columns">
          <legend>New budget, counting what is spent. An empty part has no limit.</legend>
          {["Tokens", "Cost", "Nodes"].map((part) => (
            <Field key={part} label={part}>
              <input
                name={part.toLowerCase()}
                type="number"
                min={0}
                step={part === "Cost" ? "any" : 1}
              />
            </Field>
          ))}
        </fieldset>
      )}
    </>
  );
}

function Retry({ run, from }: { run: Run; from?: RunNode }) {
  return (
    <AskingButton
      label={from ? "Retry from here" : "Retry"}
      title="Retry this run"
      confirm="Retry run"
      send={(field, requestId) =>
        engine.retryRun({
          runId: run.id,
          requestId,
          fromNodes: fromNodes(field),
          budget: field("replace") ? budgetOf(field) : undefined,
        })
      }
    >
      <p>What failed or was cancelled runs again, with everything after it. The rest is kept.</p>
      <FromNode run={run} from={from} required={run.status === "completed"} />
      <NewBudget />
    </AskingButton>
  );
}

const isObject = (value: unknown): value is object => hasMembers(value) && !Array.isArray(value);

/** The result is empty if nothing was changed. The server would keep a deleted key, so that is refused here. */
function override(label: string, earlier: unknown, text: string): string {
  if (text === (indented(earlier) ?? "")) return "";
  const later = parseEntered(label, text.trim() || "null") ?? {};
  const kept =
    isObject(earlier) && isObject(later)
      ? Object.keys(earlier).find((key) => !Object.hasOwn(later, key))
      : undefined;
  if (kept === undefined) return text;
  throw new Error(`${label}: a fork cannot remove the key "${kept}". Put it back, or edit a copy.`);
}

function Fork({ run, from, params }: { run: Run; from?: RunNode; params?: unknown }) {
  const initial = { input: indented(run.document.input), params: indented(params) };
  async function send(field: Entered, requestId: string) {
    const paramsJson = from && override("Params", params, field("params"));
    const fork = await engine.forkRun({
      runId: run.id,
      requestId,
      fromNodes: fromNodes(field),
      inputJson: override("Input", run.document.input, field("input")),
      paramsJson: from && paramsJson ? { [from.id]: paramsJson } : {},
    });
    go(runHref(fork.runId));
  }
  const hint = "JSON. A fork can change and add keys, but not remove them.";
  return (
    <AskingButton
      label={from ? "Fork from here" : "Fork"}
      title="Fork this run"
      confirm="Start fork"
      send={send}
    >
      <p>A new run reuses the results that your changes do not affect. This one stays as it is.</p>
      <FromNode run={run} from={from} />
      {from && (
        <JsonField
          label={`Params of ${from.id}`}
          name="params"
          hint={hint}
          initial={initial.params}
        />
      )}
      <JsonField label="Input" name="input" hint={hint} initial={initial.input} />
    </AskingButton>
  );
}
