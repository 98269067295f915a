/**
 * A layer with thousands of nodes is unreadable as cards and takes minutes to lay out. So alike
 * nodes of a wide layer are folded into one block, which draws each as a cell.
 */
import type { ChildGroup, Edge } from "../run/group";
import type { RunNode } from "../run/node";

const MAX_BLOCKS = 150;
/** The layout's work grows with the number of layers that all connectors cross. */
const MAX_CONNECTOR_LAYERS = 700;
const LAYER_WIDTHS = [12, 4, 1];
/** If even one block a layer is too many, runs of layers are folded into this many. */
const BANDS = 12;

interface Block {
  nodes: RunNode[];
  layer: number;
}

export interface Connector {
  from: number;
  to: number;
  edges: Edge[];
  /** The condition of an edge between two cards. */
  label: string;
}

interface Folding {
  blocks: Block[];
  connectors: Connector[];
}

/** What is left of a name without its number: `resize` of `resize_0042`. */
export const stem = (node: RunNode) => node.name.replace(/[\W_]*(ID)?\d+/g, "");

export function fold(group: ChildGroup): Folding {
  const layers = layersOf(group);
  for (const width of LAYER_WIDTHS) {
    const blocks = layers.flatMap((nodes, layer) =>
      narrow(nodes, width).map((alike) => ({ nodes: alike, layer })),
    );
    if (blocks.length > MAX_BLOCKS) continue;
    const connectors = connect(blocks, group.edges);
    const layerOf = (index: number) => blocks[index]?.layer ?? 0;
    const crossed = connectors.reduce((sum, { from, to }) => sum + layerOf(to) - layerOf(from), 0);
    if (crossed <= MAX_CONNECTOR_LAYERS) return { blocks, connectors };
  }
  const bands = Map.groupBy(layers, (_, layer) => Math.floor((layer * BANDS) / layers.length));
  const blocks = [...bands].map(([layer, band]) => ({ nodes: band.flat(), layer }));
  return { blocks, connectors: connect(blocks, group.edges) };
}

function layersOf(group: ChildGroup): RunNode[][] {
  const waiting = new Map(group.nodes.map((node) => [node, group.before(node).length]));
  const release = (node: RunNode) => {
    const left = (waiting.get(node) ?? 0) - 1;
    waiting.set(node, left);
    return left === 0;
  };
  const layers: RunNode[][] = [];
  let layer = group.nodes.filter((node) => !waiting.get(node));
  while (layer.length) {
    layers.push(layer);
    layer = layer.flatMap((node) => group.after(node).filter(release));
  }
  return layers;
}

/** The finest grouping of a layer that has at most `width` groups. */
function narrow(layer: RunNode[], width: number): RunNode[][] {
  const likenesses: ((node: RunNode) => string)[] = [
    (node) => node.id,
    (node) => `${node.type}/${stem(node)}`,
    (node) => node.type,
  ];
  for (const likeness of likenesses) {
    const groups = Map.groupBy(layer, likeness);
    if (groups.size <= width) return [...groups.values()];
  }
  return [layer];
}

function connect(blocks: Block[], edges: Edge[]): Connector[] {
  const blockOf = new Map(blocks.flatMap(({ nodes }, at) => nodes.map((node) => [node, at])));
  const isCard = (at: number) => blocks[at]?.nodes.length === 1;
  const connectors = new Map<string, Connector>();
  for (const edge of edges) {
    const [from = 0, to = 0] = [blockOf.get(edge.source), blockOf.get(edge.target)];
    if (from === to) continue;
    const label = isCard(from) && isCard(to) ? labelOf(edge) : "";
    const key = `${from} ${to} ${label}`;
    const connector = connectors.get(key) ?? { from, to, label, edges: [] };
    connector.edges.push(edge);
    connectors.set(key, connector);
  }
  return [...connectors.values()];
}

function labelOf({ on, condition }: Edge): string {
  return [on && `on ${on}`, condition].filter(Boolean).join(": ");
}
