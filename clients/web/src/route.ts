/** Where the user is. All of it is in the address's fragment, so every view can be linked to. */

import { signIn } from "./api/session";
import { shared } from "./shared";

type Query = Record<string, string | undefined>;

function read() {
  const linkToken = /^#token=(.+)/.exec(location.hash)?.[1];
  if (linkToken) {
    // Unlike `decodeURIComponent`, this takes a broken escape as it stands.
    const escaped = linkToken.replace(/[+&]/g, encodeURIComponent);
    signIn(new URLSearchParams(`token=${escaped}`).get("token") ?? "");
    history.replaceState(null, "", "#/runs");
  }
  const [path = "", search] = location.hash.slice(2).split("?");
  const [section, id] = path.split("/");
  const query: Query = Object.fromEntries(new URLSearchParams(search));
  return { path, section: section || "runs", id, query };
}

export const route = shared(read());

addEventListener("hashchange", () => {
  route.value = read();
});

export function href(path: string, query: Query = {}): string {
  const given = Object.entries(query).filter((entry): entry is [string, string] => !!entry[1]);
  return given.length ? `#/${path}?${new URLSearchParams(given)}` : `#/${path}`;
}

export const runHref = (runId: string, query?: Query) => href(`runs/${runId}`, query);

/** The present view with some of its query changed. */
export const hrefWith = (changes: Query) =>
  href(route.value.path, { ...route.value.query, ...changes });

export function go(target: string) {
  location.hash = target;
}

/** Changes the query without a history entry, so that Back does not undo each selection. */
export function adjust(changes: Query) {
  route.value = read(); // A link may have been followed whose `hashchange` has yet to come.
  history.replaceState(null, "", hrefWith(changes));
  route.value = read();
}
