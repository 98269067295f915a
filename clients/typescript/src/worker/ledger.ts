/** What a worker holds and has yet to say, across streams. */

import type {
  AttemptId,
  Result,
  Update,
  WorkRequest,
  WorkResponse,
} from "../generated/dagwire/v1/worker.js";
import { keyOf } from "./messages.js";

const MESSAGE_BYTES = 1024 * 1024;
/** More than an entry's id and small fields can take. */
const ENTRY_BYTES = 1024;
/** Updates that pile up past this, as in a long outage, are dropped. Results never are. */
const UPDATE_BACKLOG_BYTES = 256 * 1024 * 1024;

type Entry = { bytes: number } & ({ update: Update } | { result: Result });

export class Ledger {
  draining = false;
  readonly #held = new Map<string, { id: AttemptId | undefined; entry?: Entry }>();
  /** In order, so that no result overtakes its attempt's updates. */
  #unsent: Entry[] = [];
  #unsentBytes = 0;

  get held(): AttemptId[] {
    return [...this.#held.values()].flatMap(({ id }) => id ?? []);
  }

  get hasUnsent(): boolean {
    return this.#unsent.length > 0;
  }

  take({ assignments, acknowledgements }: WorkResponse): void {
    for (const { id } of assignments) this.#held.set(keyOf(id), { id });
    for (const { id } of acknowledgements) this.#held.delete(keyOf(id));
  }

  addUpdate(update: Update): void {
    const text = Object.values(update.kind?.value ?? {}).join();
    const bytes = ENTRY_BYTES + Buffer.byteLength(text);
    if (this.#unsentBytes + bytes <= UPDATE_BACKLOG_BYTES) this.#queue({ update, bytes });
  }

  addResult(result: Result): void {
    const { id, outputJson, metadataJson, failure } = result;
    const text = Buffer.byteLength(failure?.message ?? "");
    const entry = { result, bytes: ENTRY_BYTES + outputJson.length + metadataJson.length + text };
    this.#held.set(keyOf(id), { id, entry });
    this.#queue(entry);
  }

  /** For a new stream: every result that is not acknowledged is to be sent again. */
  rewind(): void {
    const updates = this.#unsent.filter((entry) => "update" in entry);
    const results = [...this.#held.values()].flatMap(({ entry }) => entry ?? []);
    this.#unsent = [...updates, ...results];
    this.#unsentBytes = this.#unsent.reduce((sum, { bytes }) => sum + bytes, 0);
  }

  /** As much as one message should hold. */
  nextRequest(): WorkRequest {
    const updates: Update[] = [];
    const results: Result[] = [];
    let bytes = 0;
    for (const entry of this.#unsent) {
      if (bytes > 0 && bytes + entry.bytes > MESSAGE_BYTES) break;
      bytes += entry.bytes;
      if ("update" in entry) updates.push(entry.update);
      else results.push(entry.result);
    }
    this.#unsent.splice(0, updates.length + results.length);
    this.#unsentBytes -= bytes;
    return { hello: undefined, updates, results, draining: this.draining };
  }

  #queue(entry: Entry): void {
    this.#unsent.push(entry);
    this.#unsentBytes += entry.bytes;
  }
}
