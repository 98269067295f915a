import { Code, ConnectError, createClient, type Interceptor } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import { EngineService } from "../gen/dagwire/v1/engine_pb";
import { refuse, token } from "./session";

const authorise: Interceptor = (next) => async (request) => {
  const sent = token.value;
  request.header.set("authorization", `Bearer ${sent}`);
  try {
    return await next(request);
  } catch (error) {
    if (hasCode(error, Code.Unauthenticated) && sent === token.value) refuse(sent);
    throw error;
  }
};

export const engine = createClient(
  EngineService,
  createConnectTransport({
    baseUrl: new URL(".", location.href).href,
    useBinaryFormat: true,
    interceptors: [authorise],
  }),
);

export const hasCode = (error: unknown, ...codes: Code[]) =>
  error instanceof ConnectError && codes.includes(error.code);

const isTooLargeForProxy = (error: unknown) =>
  error instanceof ConnectError && error.rawMessage === "HTTP 413";

/** No answer came, or the answer was to ask again. A failed `fetch` has the code Unknown. */
export const isLost = (error: unknown) =>
  hasCode(error, Code.Unknown, Code.Unavailable, Code.DeadlineExceeded);

export function explain(error: unknown): string {
  if (isTooLargeForProxy(error)) {
    return "The request is over the size limit of a proxy in front of the server (HTTP 413).";
  }
  if (hasCode(error, Code.Unknown)) return "The server cannot be reached.";
  if (error instanceof ConnectError) return error.rawMessage;
  return error instanceof Error ? error.message : String(error);
}

const MAX_PAGES = 100;

export async function allPages<Page extends { nextPageToken: string }>(
  read: (pageToken: string) => Promise<Page>,
): Promise<Page[]> {
  let page = await read("");
  const pages = [page];
  while (page.nextPageToken && pages.length < MAX_PAGES) {
    page = await read(page.nextPageToken);
    pages.push(page);
  }
  return pages;
}

/** The JSON text of a value that is too large to travel in an event. */
export async function readStored(runId: string, valueId: string, signal?: AbortSignal) {
  const decoder = new TextDecoder();
  let text = "";
  for await (const { chunk } of engine.readOutput({ runId, valueId }, { signal })) {
    text += decoder.decode(chunk, { stream: true });
  }
  return text;
}
