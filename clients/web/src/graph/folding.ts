/**
 * A layer with thousands of nodes is unreadable as cards and takes minutes to lay out. So alike
 * nodes of a wide layer are folded into one block, which draws each as a cell.
 */
import type { Family, Link } from "../run/family";
import type { RunNode } from "../run/node";

const MAX_BLOCKS = 150;
/** The layout's work grows with the number of layers that all wires cross. */
const MAX_WIRE_LAYERS = 700;
const LAYER_WIDTHS = [12, 4, 1];
/** If even one block a layer is too many, runs of layers are folded into this many. */
const BANDS = 12;

interface Block {
  nodes: RunNode[];
  layer: number;
}

export interface Wire {
  from: number;
  to: number;
  links: Link[];
  /** The condition of an edge between two cards. */
  label: string;
}

interface Folding {
  blocks: Block[];
  wires: Wire[];
}

/** What is left of a name without its number: `resize` of `resize_0042`. */
export const stem = (node: RunNode) => node.name.replace(/[\W_]*(ID)?\d+/g, "");

export function fold(family: Family): Folding {
  const layers = layersOf(family);
  for (const width of LAYER_WIDTHS) {
    const blocks = layers.flatMap((nodes, layer) =>
      narrow(nodes, width).map((alike) => ({ nodes: alike, layer })),
    );
    if (blocks.length > MAX_BLOCKS) continue;
    const wires = connect(blocks, family.links);
    const layerOf = (index: number) => blocks[index]?.layer ?? 0;
    const crossed = wires.reduce((sum, { from, to }) => sum + layerOf(to) - layerOf(from), 0);
    if (crossed <= MAX_WIRE_LAYERS) return { blocks, wires };
  }
  const bands = Map.groupBy(layers, (_, layer) => Math.floor((layer * BANDS) / layers.length));
  const blocks = [...bands].map(([layer, band]) => ({ nodes: band.flat(), layer }));
  return { blocks, wires: connect(blocks, family.links) };
}

function layersOf(family: Family): RunNode[][] {
  const waiting = new Map(family.nodes.map((node) => [node, family.before(node).length]));
  const release = (node: RunNode) => {
    const left = (waiting.get(node) ?? 0) - 1;
    waiting.set(node, left);
    return left === 0;
  };
  const layers: RunNode[][] = [];
  let layer = family.nodes.filter((node) => !waiting.get(node));
  while (layer.length) {
    layers.push(layer);
    layer = layer.flatMap((node) => family.after(node).filter(release));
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

function connect(blocks: Block[], links: Link[]): Wire[] {
  const blockOf = new Map(blocks.flatMap(({ nodes }, at) => nodes.map((node) => [node, at])));
  const isCard = (at: number) => blocks[at]?.nodes.length === 1;
  const wires = new Map<string, Wire>();
  for (const link of links) {
    const [from = 0, to = 0] = [blockOf.get(link.source), blockOf.get(link.target)];
    if (from === to) continue;
    const label = isCard(from) && isCard(to) ? labelOf(link) : "";
    const key = `${from} ${to} ${label}`;
    const wire = wires.get(key) ?? { from, to, label, links: [] };
    wire.links.push(link);
    wires.set(key, wire);
  }
  return [...wires.values()];
}

function labelOf({ on, condition }: Link): string {
  return [on && on !== "completed" && `on ${on}`, condition].filter(Boolean).join(": ");
}
