/** A handler's words, as they may leave the worker, which does not know the secrets in them. */

/** Both are more than the server keeps. */
const MESSAGE = /^[\s\S]{0,16384}/u;
const NAME = /^[\s\S]{0,1024}/u;

export const clipMessage = (text: string) => clip(text, MESSAGE);
export const clipName = (text: string) => clip(text, NAME);

/** By the mark, the server knows to mask the start of a secret that has been cut in two. */
function clip(text: string, start: RegExp): string {
  const [kept = ""] = start.exec(text) ?? [];
  const rest = text.length - kept.length;
  return rest > 0 ? `${kept}... (${rest} more characters)` : text;
}

/** For the log: the type and the frames of what was thrown, and none of its message. */
export function withoutMessage(what: string, thrown: unknown): Error {
  const isError = thrown instanceof Error;
  const error = new Error(`${what} ${isError ? thrown.constructor.name : typeof thrown}`);
  const stack = isError ? String(thrown.stack).replace(thrown.message, "") : "";
  error.stack = [String(error), ...(stack.match(/^ {4}at .*/gm) ?? [])].join("\n");
  return error;
}
