/** State of the whole page. It changes seldom, so any change simply draws the page again. */
import { useLayoutEffect, useState } from "preact/hooks";

let redraw = () => {};

export function shared<Value>(current: Value) {
  return {
    get value() {
      return current;
    },
    set value(next: Value) {
      current = next;
      redraw();
    },
  };
}

/** For the root component. */
export function useSharedState() {
  const [, setState] = useState({});
  useLayoutEffect(() => {
    redraw = () => setState({});
  }, []);
}
