/** JSON whose numbers survive: one that a double would change is kept as its own text. */

interface ExactNumber {
  readonly rawJSON: string;
}

declare global {
  interface JSON {
    rawJSON(text: string): ExactNumber;
    isRawJSON(value: unknown): value is ExactNumber;
  }
}

function keepExact(_key: string, value: unknown, context?: { source: string }) {
  const changed = typeof value === "number" && context && String(value) !== context.source;
  return changed ? JSON.rawJSON(context.source) : value;
}

export const parseExact = (text: string): unknown => JSON.parse(text, keepExact);

/** What a person typed into the field with this label. */
export function parseEntered(label: string, text: string): unknown {
  try {
    return parseExact(text);
  } catch (error) {
    throw new Error(`${label} is not JSON: ${(error as Error).message}`);
  }
}

export const indented = (value: unknown) => JSON.stringify(value, null, 2);

/** An object or a list. */
export function hasMembers(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !JSON.isRawJSON(value);
}
