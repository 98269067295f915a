/** Lays out a drawing, off the main thread. */
import dagre from "@dagrejs/dagre";
import { curveBasis, line } from "d3-shape";
import type { Box, Layout, LayoutRequest, Point } from "./geometry";

const STUB = 12;
const ARROW_GAP = 3;

const curve = line<Point>(
  (point) => point.x,
  (point) => point.y,
)
  .curve(curveBasis)
  .digits(1);

/** Straight out of the bottom of one block and into the top of the other, with an arrowhead. */
function pathBetween(from: Box, to: Box, via: Point[]): string {
  const start = { x: from.x + from.width / 2, y: from.y + from.height };
  const end = { x: to.x + to.width / 2, y: to.y - ARROW_GAP };
  const points = [start, { ...start, y: start.y + STUB }, ...via, { ...end, y: end.y - STUB }, end];
  return `${curve(points)}m-3.5-4l3.5 4l3.5-4`;
}

function layOut(request: LayoutRequest): Layout {
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({ nodesep: 28, ranksep: 44, edgesep: 8 });
  for (const [at, size] of request.blocks.entries()) graph.setNode(`${at}`, { ...size });
  // Backwards, because dagre then keeps siblings in the document's order where it has the choice.
  for (const [at, { from, to, label }] of [...request.wires.entries()].reverse()) {
    graph.setEdge(`${from}`, `${to}`, { ...label, labelpos: "c" }, `${at}`);
  }
  dagre.layout(graph);

  function boxOf(at: number): Box {
    const { x, y, width, height } = graph.node(`${at}`);
    return { x: Math.round(x - width / 2), y: Math.round(y - height / 2), width, height };
  }
  const wires = request.wires.map(({ from, to }, at) => {
    const { points, x, y } = graph.edge(`${from}`, `${to}`, `${at}`);
    return { path: pathBetween(boxOf(from), boxOf(to), points.slice(1, -1)), label: { x, y } };
  });
  const { width, height } = graph.graph();
  return { width, height, wires, blocks: request.blocks.map((_, at) => boxOf(at)) };
}

self.onmessage = ({ data, ports }: MessageEvent<LayoutRequest>) =>
  ports[0]?.postMessage(layOut(data));
