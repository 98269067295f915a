/** The token. It lasts as long as the tab, unless the user asks for it to be remembered. */

import { Role, type Token } from "../gen/dagwire/v1/access_pb";
import { shared } from "../shared";

const KEY = "dagwire.token";

export const token = shared(sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY));
export const caller = shared<Token | undefined>(undefined);
export const signOutReason = shared("");

export function signIn(secret: string, remember = false) {
  (remember ? localStorage : sessionStorage).setItem(KEY, secret);
  token.value = secret;
  caller.value = undefined;
}

export function signOut(reason = "") {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
  signOutReason.value = reason;
  token.value = null;
  caller.value = undefined;
}

/** Only decides what to offer: the server is the judge. */
export const may = (role: Role) =>
  !!caller.value?.roles.some((held) => held === role || held === Role.ADMIN);
