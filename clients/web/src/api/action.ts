import { useRef, useState } from "preact/hooks";
import { isLost } from "./engine";
import { refresh } from "./polling";

// `crypto.randomUUID` is missing from pages that came by plain HTTP from another machine.
const newRequestId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

/** A call that changes something. If its reply is lost, trying again sends the same request id. */
export function useAction() {
  const [state, setState] = useState<{ busy?: boolean; error?: unknown }>({});
  const unanswered = useRef<string | null>(null);

  async function perform(send: (requestId: string) => Promise<unknown>) {
    if (state.busy) return;
    setState({ busy: true });
    unanswered.current ??= newRequestId();
    try {
      await send(unanswered.current);
      unanswered.current = null;
      setState({});
      refresh();
    } catch (error) {
      if (!isLost(error)) unanswered.current = null;
      setState({ error });
    }
  }

  return { ...state, perform };
}
