import { useState } from "preact/hooks";
import { capitalised, count, duration, millis, moment, plain } from "../format";
import type { Attempt } from "../gen/dagwire/v1/engine_pb";
import { nodeStatusName } from "../status";
import { MaskNote, Section, ValueSection } from "../ui/sections";
import { StatusIcon } from "../ui/status";
import { FailureText } from "./details";

const ATTEMPTS_SHOWN = 50;

interface Props {
  runId: string;
  now: number;
}

export function Attempts({ attempts, ...props }: Props & { attempts: Attempt[] }) {
  const cut = attempts.length > ATTEMPTS_SHOWN;
  return (
    <Section
      title="Attempts"
      action={cut && <small>The last {count(ATTEMPTS_SHOWN)} are shown</small>}
    >
      <ol class="attempts">
        {attempts.slice(-ATTEMPTS_SHOWN).map((attempt, index, shown) => (
          <Row
            key={attempt.number}
            attempt={attempt}
            last={index === shown.length - 1}
            {...props}
          />
        ))}
      </ol>
    </Section>
  );
}

/** The last attempt's traceback starts open, because it is the one that a reader looks for. */
function Row({ attempt, last, runId, now }: Props & { attempt: Attempt; last: boolean }) {
  const { number, workerId, error, traceback, outputJson, storedOutput } = attempt;
  const status = nodeStatusName(attempt.status);
  const start = millis(attempt.startUnixMicros);
  const [outputOpen, setOutputOpen] = useState(false);
  const hasOutput = storedOutput || (outputJson && outputJson !== "null");
  return (
    <li title={moment(start)}>
      <StatusIcon status={status} />
      <span>
        {number}. {capitalised(status)}
        {workerId && ` on worker ${workerId}`}
      </span>
      <small>{duration(Math.max(0, (millis(attempt.endUnixMicros) || now) - start))}</small>
      {error && <FailureText {...error} />}
      {traceback && (
        <details open={last}>
          <summary>Traceback</summary>
          <pre class="stream">{plain(traceback)}</pre>
        </details>
      )}
      <MaskNote text={`${error?.message} ${traceback}`} />
      {hasOutput && !(last && status === "completed") && (
        <details onToggle={(event) => setOutputOpen(event.currentTarget.open)}>
          <summary>Output</summary>
          {outputOpen && (
            <ValueSection
              title={`Attempt ${number}`}
              runId={runId}
              value={{ text: outputJson, stored: storedOutput, masked: true }}
            />
          )}
        </details>
      )}
    </li>
  );
}
