/** The token. It lasts as long as the tab, unless the user asks for it to be remembered. */

import { Role, type Token } from "../gen/dagwire/v1/access_pb";
import { shared } from "../shared";

const KEY = "dagwire.token";
const PERSONAL_KEYS = [KEY, "dagwire.draft", "dagwire.responder"];

export const token = shared(sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY));
export const caller = shared<Token | undefined>(undefined);
export const signOutReason = shared("");

export function signIn(secret: string, remember = false) {
  if (!/^[ -~]+$/.test(secret)) return refuse(secret); // No header could carry it.
  (remember ? localStorage : sessionStorage).setItem(KEY, secret);
  token.value = secret;
  caller.value = undefined;
}

/** Forgets only the refused token, so that a bad link leaves a remembered one alone. */
export function refuse(secret: string | null) {
  for (const storage of [sessionStorage, localStorage]) {
    if (storage.getItem(KEY) === secret) storage.removeItem(KEY);
  }
  leave("The server did not accept that token.");
}

/** Removes the token, the draft and the name, so the browser's next user cannot see them. */
export function signOut() {
  for (const storage of [sessionStorage, localStorage]) {
    for (const key of PERSONAL_KEYS) storage.removeItem(key);
  }
  leave("");
}

function leave(reason: string) {
  signOutReason.value = reason;
  token.value = null;
  caller.value = undefined;
}

/** This only decides which controls to show. The server checks every call itself. */
export const may = (role: Role) =>
  !!caller.value?.roles.some((held) => held === role || held === Role.ADMIN);
