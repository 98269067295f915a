import type { ComponentChildren } from "preact";
import { explain, isLost } from "../api/engine";
import type { Status } from "../status";

export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <h2>{title}</h2>
      <p>{children}</p>
    </div>
  );
}

export const Loading = () => (
  <div class="empty loading" role="status">
    Loading…
  </div>
);

export function Note({ status, children }: { status: Status; children: ComponentChildren }) {
  return (
    <div class="note" data-status={status}>
      {children}
    </div>
  );
}

export function Problem({ error }: { error: unknown }) {
  return error ? (
    <p class="note" data-status="failed" role="alert">
      {explain(error)}
    </p>
  ) : null;
}

/** Shows any error but a lost connection, for which the whole page has one banner. */
export const Refusal = ({ error }: { error: unknown }) =>
  isLost(error) ? null : <Problem error={error} />;
