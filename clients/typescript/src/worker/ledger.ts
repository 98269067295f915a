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
/** An allowance for an entry's id and small fields. */
const ENTRY_BYTES = 1024;

type Entry = { bytes: number } & ({ update: Update } | { result: Result });

export class Ledger {
  draining = false;
  readonly #held = new Map<string, { id: AttemptId | undefined; entry?: Entry }>();
  /**
   * In order, so that no result overtakes its attempt's updates. The worker's capacity and each
   * attempt's limits on its stream and its output bound it.
   */
  #unsent: Entry[] = [];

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
    this.#unsent.push({ update, bytes: ENTRY_BYTES + Buffer.byteLength(text) });
  }

  addResult(result: Result): void {
    const { id, outputJson, metadataJson, failure } = result;
    const text = Buffer.byteLength(failure?.message ?? "");
    const entry = { result, bytes: ENTRY_BYTES + outputJson.length + metadataJson.length + text };
    this.#held.set(keyOf(id), { id, entry });
    this.#unsent.push(entry);
  }

  /** For a new stream: every result that is not acknowledged is to be sent again. */
  rewind(): void {
    const updates = this.#unsent.filter((entry) => "update" in entry);
    const results = [...this.#held.values()].flatMap(({ entry }) => entry ?? []);
    this.#unsent = [...updates, ...results];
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
    return { hello: undefined, updates, results, draining: this.draining };
  }
}
