/** Lays out a drawing, off the main thread. */
import dagre from "@dagrejs/dagre";
import { curveBumpY, line } from "d3-shape";
import type { Box, Layout, LayoutRequest, Point } from "./geometry";

const STUB = 7;
const ARROW_GAP = 3;

const curve = line<Point>(
  (point) => point.x,
  (point) => point.y,
)
  .curve(curveBumpY)
  .digits(1);

/** The height of each row of blocks or labels, by its middle. */
type Rows = Map<number, number>;

/** It goes straight down through each row and turns only between rows, so it crosses nothing. */
function pathThrough(rows: Rows, from: Box, via: Point[], to: Box): string {
  const [source, target] = [from, to].map(({ x, y, width, height }) => ({
    x: x + width / 2,
    y: y + height / 2,
  })) as [Point, Point];
  const edgeOfRow = ({ x, y }: Point, side: number, beyond = 0) => ({
    x,
    y: y + side * ((rows.get(Math.round(y)) ?? 0) / 2 + beyond),
  });
  const points = [
    { x: source.x, y: from.y + from.height },
    edgeOfRow(source, 1),
    ...via
      .filter(({ y }) => rows.has(Math.round(y)))
      .flatMap((point) => [edgeOfRow(point, -1), edgeOfRow(point, 1)]),
    edgeOfRow(target, -1, STUB),
    { x: target.x, y: to.y - ARROW_GAP },
  ];
  return `${curve(points)}m-3.5-4l3.5 4l3.5-4`;
}

function layOut(request: LayoutRequest): Layout {
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({
    nodesep: 28,
    ranksep: request.connectors.some(({ label }) => label) ? 60 : 44,
    edgesep: 8,
  });
  for (const [at, size] of request.blocks.entries()) graph.setNode(`${at}`, { ...size });
  // Backwards, because dagre then keeps siblings in the document's order where it has the choice.
  for (const [at, { from, to, label }] of [...request.connectors.entries()].reverse()) {
    graph.setEdge(`${from}`, `${to}`, { ...label, labelpos: "c" }, `${at}`);
  }
  dagre.layout(graph);

  const rows: Rows = new Map();
  const occupants = [
    ...graph.nodes().map((id) => graph.node(id)),
    ...graph.edges().map((id) => graph.edge(id)),
  ];
  for (const { y, height } of occupants) {
    if (height) rows.set(Math.round(y), Math.max(height, rows.get(Math.round(y)) ?? 0));
  }

  function boxOf(at: number): Box {
    const { x, y, width, height } = graph.node(`${at}`);
    return { x: Math.round(x - width / 2), y: y - height / 2, width, height };
  }
  const connectors = request.connectors.map(({ from, to }, at) => {
    const { points, x, y } = graph.edge(`${from}`, `${to}`, `${at}`);
    return {
      path: pathThrough(rows, boxOf(from), points.slice(1, -1), boxOf(to)),
      label: { x, y },
    };
  });
  const { width, height } = graph.graph();
  return { width, height, connectors, blocks: request.blocks.map((_, at) => boxOf(at)) };
}

self.onmessage = ({ data, ports }: MessageEvent<LayoutRequest>) =>
  ports[0]?.postMessage(layOut(data));
