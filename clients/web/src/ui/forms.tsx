import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAction } from "../api/action";
import { Problem } from "./notices";

export function Field(props: { label: string; hint?: string; children: ComponentChildren }) {
  return (
    // biome-ignore lint/a11y/noLabelWithoutControl: the control is among the children.
    <label class="field">
      <span>{props.label}</span>
      {props.children}
      {props.hint && <small>{props.hint}</small>}
    </label>
  );
}

export function JsonField(props: {
  label: string;
  name: string;
  hint?: string;
  initial?: string;
  required?: boolean;
}) {
  const { label, hint, name, initial = "", required } = props;
  const rows = Math.min(10, Math.max(3, initial.split("\n").length));
  return (
    <Field label={label} hint={hint}>
      <textarea
        class="code"
        {...{ name, rows, required }}
        spellcheck={false}
        defaultValue={initial}
      />
    </Field>
  );
}

/** Gives the text of a form's field by its name; empty if it has none. */
export type Entered = (name: string) => string;

export function entered(form: HTMLFormElement): Entered {
  const data = new FormData(form);
  return (name) => String(data.get(name) ?? "");
}

interface AskingProps {
  label: string;
  title: string;
  confirm: string;
  danger?: boolean;
  send(fields: Entered, requestId: string): Promise<unknown>;
  children: ComponentChildren;
}

/** A button that asks, in a dialog, before it changes anything. */
export function AskingButton(props: AskingProps) {
  const [asking, setAsking] = useState(false);
  return (
    <>
      <button type="button" aria-haspopup="dialog" onClick={() => setAsking(true)}>
        {props.label}
      </button>
      {asking && <Dialog {...props} onClose={() => setAsking(false)} />}
    </>
  );
}

function Dialog({
  title,
  confirm,
  danger,
  send,
  children,
  onClose,
}: AskingProps & { onClose(): void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  const { busy, error, perform } = useAction();
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const close = () => dialog.current?.close();
  return (
    <dialog ref={dialog} aria-labelledby={titleId} onClose={onClose}>
      <form
        class="form"
        onSubmit={(event) => {
          event.preventDefault();
          const fields = entered(event.currentTarget);
          perform([...new FormData(event.currentTarget)], (requestId) =>
            send(fields, requestId).then(close),
          );
        }}
      >
        <h2 id={titleId}>{title}</h2>
        {children}
        <Problem error={error} />
        <footer>
          <button type="button" onClick={close}>
            Close
          </button>
          <button type="submit" class={danger ? "danger" : "primary"} aria-disabled={busy}>
            {confirm}
          </button>
        </footer>
      </form>
    </dialog>
  );
}
