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
/** They go beside the queue, so that a backlog of text cannot hold them up. */
const USAGES_PER_MESSAGE = 256;

type Entry = { bytes: number } & ({ update: Update } | { result: Result });

export class Outbox {
  draining = false;
  /** How many bytes one stream is known to get past a proxy. */
  streamLimit = Number.POSITIVE_INFINITY;
  /** How many the current stream has carried. Its session counts them. */
  sentBytes = 0;
  #hasSentEntries = false;
  /** The results that the current stream has carried, until they are acknowledged. */
  readonly #awaited = new Set<string>();
  readonly #held = new Map<
    string,
    { id: AttemptId | undefined; entry?: Entry & { result: Result } }
  >();
  /**
   * In order, so that no result overtakes its attempt's updates. The worker's capacity and each
   * attempt's limits on its stream and its output bound it.
   */
  #unsent: Entry[] = [];
  /** The latest total of each attempt that has no result yet. */
  readonly #usages = new Map<string, Update>();
  #unsentUsages = new Map<string, Update>();

  get held(): AttemptId[] {
    return [...this.#held.values()].flatMap(({ id }) => id ?? []);
  }

  /** Those that are not acknowledged. */
  get results(): Result[] {
    return [...this.#held.values()].flatMap(({ entry }) => entry?.result ?? []);
  }

  /** Whether there is something that the current stream can carry. */
  get hasUnsent(): boolean {
    return this.#fits(this.#unsent[0], 0) || this.#unsentUsages.size > 0;
  }

  /** The stream has no room for the next entry, and all its results are safe. */
  get isStreamFull(): boolean {
    return this.#unsent.length > 0 && !this.hasUnsent && this.#awaited.size === 0;
  }

  take({ assignments, acknowledgements }: WorkResponse): void {
    for (const { id } of assignments) this.#held.set(keyOf(id), { id });
    for (const { id } of acknowledgements) {
      const key = keyOf(id);
      this.#held.delete(key);
      this.#awaited.delete(key);
    }
  }

  addUpdate(update: Update): void {
    if (update.kind?.$case === "usage") {
      this.#usages.set(keyOf(update.id), update);
      this.#unsentUsages.set(keyOf(update.id), update);
      return;
    }
    const text = Object.values(update.kind?.value ?? {}).join();
    this.#unsent.push({ update, bytes: ENTRY_BYTES + Buffer.byteLength(text) });
  }

  addResult(result: Result): void {
    const { id, outputJson, metadataJson, failure } = result;
    const text = Buffer.byteLength(failure ? failure.message + failure.traceback : "");
    const entry = { result, bytes: ENTRY_BYTES + outputJson.length + metadataJson.length + text };
    this.#held.set(keyOf(id), { id, entry });
    this.#unsent.push(entry);
    this.#usages.delete(keyOf(id));
    this.#unsentUsages.delete(keyOf(id));
  }

  /** For a new stream: every total, and every result that is not acknowledged, is sent again. */
  rewind(): void {
    const updates = this.#unsent.filter((entry) => "update" in entry);
    const results = [...this.#held.values()].flatMap(({ entry }) => entry ?? []);
    this.#unsent = [...updates, ...results];
    this.#unsentUsages = new Map(this.#usages);
    this.#hasSentEntries = false;
    this.#awaited.clear();
  }

  /** As much as one message should hold. */
  nextRequest(): WorkRequest {
    const updates: Update[] = [];
    const results: Result[] = [];
    let bytes = 0;
    for (const entry of this.#unsent) {
      if (bytes > 0 && bytes + entry.bytes > MESSAGE_BYTES) break;
      if (!this.#fits(entry, bytes)) break;
      this.#hasSentEntries = true;
      bytes += entry.bytes;
      if ("update" in entry) updates.push(entry.update);
      else results.push(entry.result);
    }
    this.#unsent.splice(0, updates.length + results.length);
    for (const { id } of results) this.#awaited.add(keyOf(id));
    let room = USAGES_PER_MESSAGE;
    for (const [key, usage] of this.#unsentUsages) {
      if (room-- === 0) break;
      updates.push(usage);
      this.#unsentUsages.delete(key);
    }
    return { hello: undefined, updates, results, draining: this.draining };
  }

  /** Any entry may be a stream's first, since only trying shows that it cannot pass. */
  #fits(entry: Entry | undefined, takenBytes: number): boolean {
    if (!entry) return false;
    return !this.#hasSentEntries || this.sentBytes + takenBytes + entry.bytes <= this.streamLimit;
  }
}
