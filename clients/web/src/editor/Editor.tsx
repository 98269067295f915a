import { useRef, useState } from "preact/hooks";
import { useAction } from "../api/action";
import { engine } from "../api/engine";
import { useRepeating } from "../api/polling";
import { counted } from "../format";
import type { Fault } from "../gen/dagwire/v1/engine_pb";
import { GraphView } from "../graph/GraphView";
import { indented } from "../json";
import { adjust, go, href, runHref } from "../route";
import { readRun } from "../run/document";
import type { RunNode } from "../run/node";
import { useStored, useTitle } from "../ui/hooks";
import { Empty, Loading, Note, Problem } from "../ui/notices";
import { StatusBadge } from "../ui/status";
import { CodeArea, selectRange } from "./CodeArea";
import { useValidation } from "./validation";

const FAULTS_SHOWN = 100;
const STARTER = `name: greeting
input: {who: world}

nodes:
  - id: draft
    type: value
    params: {text: "Hello, \${{ input.who }}!"}
  - id: review
    type: human
    params: {prompt: "Send this? \${{ nodes.draft.output.text }}"}
  - {id: send, type: sleep, params: {duration_ms: 1000}}
  - {id: discard, type: noop}

edges:
  - {source: review, target: send}
  - {source: review, target: discard, on: rejected}
`;

export function Editor({ copyOf }: { copyOf?: string }) {
  useTitle("New run");
  const [text, setText] = useStored(sessionStorage, "draft", STARTER);
  const [input, setInput] = useState("");
  const inputJson = input.trim();
  const [dry, setDry] = useState(false);
  const [selected, select] = useState<RunNode>();
  const area = useRef<HTMLTextAreaElement>(null);
  const { faults, faultCount, preview, error: unchecked } = useValidation(text, inputJson);
  const { busy, error, inDoubt, perform } = useAction();

  const uncopied = useRepeating(
    async (signal) => {
      if (!copyOf) return;
      setText(indented((await readRun(copyOf, signal)).document));
      adjust({ from: undefined });
    },
    [copyOf],
  );
  if (copyOf) return uncopied ? <Problem error={uncopied} /> : <Loading />;

  const submit = () =>
    perform([text, inputJson, dry], async (requestId) => {
      const source = { case: "document", value: text } as const;
      const run = await engine.submitGraph({
        source,
        inputJson,
        requestId,
        dryRun: dry ? {} : undefined,
      });
      go(runHref(run.runId));
    });

  async function show({ field }: Fault) {
    const range = (await import("../yaml")).locate(text, field);
    if (range && area.current) selectRange(area.current, range);
  }

  return (
    <form
      class="run editor"
      onSubmit={(event) => {
        event.preventDefault();
        submit();
      }}
      onKeyDown={(event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit()}
    >
      <header class="run-header">
        <h1>New run</h1>
        <span role="status">
          {faultCount ? (
            <StatusBadge status="failed" text={counted(faultCount, "fault")} />
          ) : (
            faults &&
            preview && (
              <StatusBadge
                status="completed"
                text={`Valid, ${counted(preview.nodes.length, "node")}`}
              />
            )
          )}
        </span>
        <div class="actions">
          <label class="check" title="Only nodes without side effects really run">
            <input
              type="checkbox"
              checked={dry}
              onChange={(event) => setDry(event.currentTarget.checked)}
            />
            Dry run
          </label>
          <button type="submit" class="primary" title="Ctrl+Enter" aria-disabled={busy}>
            Submit
          </button>
        </div>
      </header>
      <section class="stage">
        <CodeArea area={area} text={text} onChange={setText} />
        <label class="editor-input">
          Input
          <textarea
            class="code"
            rows={1}
            spellcheck={false}
            placeholder="A JSON object that overrides the graph's own input (optional)"
            value={input}
            onInput={(event) => setInput(event.currentTarget.value)}
          />
        </label>
      </section>
      <section class="stage editor-result">
        <Problem error={error ?? unchecked} />
        {inDoubt && (
          <Note status="waiting">
            <p>
              An earlier submit got no reply, and may have started a run: see{" "}
              <a href={href("runs")}>Runs</a>. The same graph and input again will not start a
              second, but changed ones will.
            </p>
          </Note>
        )}
        {faults?.length ? (
          <ul class="faults" aria-label="Faults">
            {faults.slice(0, FAULTS_SHOWN).map((fault) => (
              <li key={fault}>
                <button type="button" title="Show it in the document" onClick={() => show(fault)}>
                  <b>{fault.message}</b>
                  <span>{fault.hint}</span>
                  <code>{fault.field}</code>
                </button>
              </li>
            ))}
          </ul>
        ) : null}
        <div class={faultCount ? "stage-view outdated" : "stage-view"}>
          {preview?.nodes.length ? (
            <GraphView group={preview} now={0} selected={selected} select={select} open={select} />
          ) : (
            <Empty title="No preview">A valid graph is drawn here.</Empty>
          )}
        </div>
      </section>
    </form>
  );
}
