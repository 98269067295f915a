import { useRef, useState } from "preact/hooks";
import { isLost } from "./engine";
import { refresh } from "./polling";

// `crypto.randomUUID` is missing from pages that came by plain HTTP from another machine.
const newRequestId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

/** A call that changes something. If its reply is lost, the same call has the same request id. */
export function useAction() {
  const [state, setState] = useState<{ busy?: boolean; error?: unknown }>({});
  const unanswered = useRef(new Map<string, string>()).current;

  /** `content` is whatever tells this call from another. */
  async function perform(content: unknown, send: (requestId: string) => Promise<unknown>) {
    if (state.busy) return;
    setState({ busy: true });
    const key = JSON.stringify(content);
    const requestId = unanswered.get(key) ?? newRequestId();
    try {
      await send(requestId);
      unanswered.clear();
      setState({});
      refresh();
    } catch (error) {
      if (isLost(error)) unanswered.set(key, requestId);
      setState({ error });
    }
  }

  return { ...state, inDoubt: unanswered.size > 0, perform };
}
