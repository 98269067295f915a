/** Panning and zooming. The transform goes straight to the element, so nothing is drawn anew. */
import { select } from "d3-selection";
import { type D3ZoomEvent, zoom, zoomIdentity, zoomTransform } from "d3-zoom";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import type { Box, Size } from "./geometry";

const MARGIN = 32;
const SCALES: [number, number] = [0.05, 3];
/** A drawing opens whole if that takes no smaller a scale than this. */
const OVERVIEW_SCALE = 0.35;
/** A taller one opens at its top, at this. */
const LEGIBLE_SCALE = 0.55;

export function useViewport(size: Size, greatestScale: number) {
  const frame = useRef<HTMLDivElement>(null);
  const sheet = useRef<HTMLDivElement>(null);
  const movedByUser = useRef(false);
  const behaviour = useMemo(() => zoom<HTMLDivElement, unknown>().scaleExtent(SCALES), []);
  const framed = () => select(frame.current as HTMLDivElement);

  function fit(opening = false) {
    const { clientWidth, clientHeight } = frame.current as HTMLDivElement;
    const across = (clientWidth - 2 * MARGIN) / size.width;
    const whole = (clientHeight - 2 * MARGIN) / size.height;
    const down = opening && whole < OVERVIEW_SCALE ? LEGIBLE_SCALE : whole;
    const scale = Math.max(SCALES[0], Math.min(greatestScale, across, down));
    const x = Math.round((clientWidth - size.width * scale) / 2);
    const y = Math.round(Math.max(MARGIN, (clientHeight - size.height * scale) / 2));
    behaviour.transform(framed(), zoomIdentity.translate(x, y).scale(scale));
  }

  useLayoutEffect(() => {
    behaviour.clickDistance(4).on("zoom", (event: D3ZoomEvent<HTMLDivElement, unknown>) => {
      const { x, y, k } = event.transform;
      sheet.current?.style.setProperty("transform", `translate(${x}px,${y}px) scale(${k})`);
      movedByUser.current ||= !!event.sourceEvent;
    });
    framed().call(behaviour).on("dblclick.zoom", null);
  }, []);

  useLayoutEffect(() => {
    const refit = () => movedByUser.current || fit(true);
    refit();
    const observer = new ResizeObserver(refit);
    observer.observe(frame.current as HTMLDivElement);
    return () => observer.disconnect();
  }, [size.width, size.height]);

  return {
    frame,
    sheet,
    fit,
    scaleBy(factor: number) {
      movedByUser.current = true;
      behaviour.scaleBy(framed(), factor);
    },
    reveal(box: Box) {
      const { clientWidth, clientHeight } = frame.current as HTMLDivElement;
      const transform = zoomTransform(frame.current as HTMLDivElement);
      const [left, top] = transform.apply([box.x, box.y]);
      const [right, bottom] = transform.apply([box.x + box.width, box.y + box.height]);
      if (left < 0 || top < 0 || right > clientWidth || bottom > clientHeight) {
        movedByUser.current = true;
        behaviour.translateTo(framed(), box.x + box.width / 2, box.y + box.height / 2);
      }
    },
  };
}
