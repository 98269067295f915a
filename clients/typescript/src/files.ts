/** Files, which pass in pieces and are never held whole. */

import type { Connection } from "./connection.js";
import { InvalidRequestError } from "./errors.js";
import {
  BlobServiceDefinition as blobs,
  type Blob as StoredBlob,
  type UploadBlobRequest,
} from "./generated/dagwire/v1/blobs.js";

const CHUNK_BYTES = 256 * 1024;

/** The value that stands for a file in an input, in params and in an output. */
export type FileRef = { $blob: string; size: number; media_type: string };

/** A string is the content, not a path. A Node stream or a ReadableStream is an iterable. */
export type FileSource = string | Uint8Array | Blob | AsyncIterable<Uint8Array | string>;

export interface SaveOptions {
  /** Defaults to a Blob's own type, then to "application/octet-stream". */
  mediaType?: string;
}

export async function upload(
  connection: Connection,
  source: FileSource,
  { mediaType, signal }: SaveOptions & { signal?: AbortSignal },
): Promise<FileRef> {
  mediaType ??= source instanceof Blob ? source.type : "";
  const isWhole = typeof source === "string" || source instanceof Uint8Array;
  const pieces = () => (isWhole ? [source] : source instanceof Blob ? source.stream() : source);
  const { blob } = await connection.send(
    blobs,
    blobs.methods.uploadBlob,
    () => uploadRequests(pieces(), mediaType),
    { repeatable: isWhole || source instanceof Blob, signal },
  );
  const stored = blob as StoredBlob;
  return { $blob: stored.id, size: stored.size, media_type: stored.mediaType };
}

export async function* download(
  connection: Connection,
  file: FileRef,
  signal?: AbortSignal,
): AsyncGenerator<Uint8Array> {
  if (typeof file?.$blob !== "string") {
    throw new TypeError('a file is a value such as {"$blob": ID, "size": N, "media_type": T}');
  }
  const request = { id: file.$blob, offset: 0 };
  const responses = connection.stream(blobs.methods.downloadBlob, () => request, signal, blobs);
  let isFirst = true;
  for await (const { chunk, size } of responses) {
    if (isFirst && size !== file.size) {
      throw new InvalidRequestError(`the file has ${size} bytes, and its value says ${file.size}`);
    }
    isFirst = false;
    request.offset += chunk.length;
    if (chunk.length > 0) yield chunk;
  }
}

async function* uploadRequests(
  pieces: Iterable<Uint8Array | string> | AsyncIterable<Uint8Array | string>,
  mediaType: string,
): AsyncGenerator<UploadBlobRequest> {
  yield { mediaType, chunk: new Uint8Array(), last: false };
  for await (const piece of pieces) {
    const bytes = typeof piece === "string" ? Buffer.from(piece) : piece;
    if (!(bytes instanceof Uint8Array)) {
      throw new TypeError(`a file is made of bytes or text, not of ${typeof bytes}`);
    }
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) {
      // It is copied, since the source may fill its buffer again before gRPC has written this.
      const chunk = Buffer.from(bytes.subarray(at, at + CHUNK_BYTES));
      yield { mediaType: "", chunk, last: false };
    }
  }
  yield { mediaType: "", chunk: new Uint8Array(), last: true };
}
