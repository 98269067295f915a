import { useEffect, useRef, useState } from "preact/hooks";
import { useTries } from "../api/polling";
import type { Family } from "../run/family";
import type { RunNode } from "../run/node";
import { fold, type Wire } from "./folding";
import { type Box, Grid, type Layout, type LayoutRequest, labelSize, type Size } from "./geometry";
import { layOut } from "./layout";

export interface PlacedBlock {
  nodes: RunNode[];
  grid: Grid;
  box: Box;
}

export interface Drawing extends Size {
  family: Family;
  /** In reading order. */
  blocks: PlacedBlock[];
  wires: (Wire & { place: Layout["wires"][number] })[];
}

async function draw(family: Family): Promise<Drawing> {
  const { blocks, wires } = fold(family);
  const request: LayoutRequest = {
    blocks: blocks.map(({ nodes }) => new Grid(nodes.length).size),
    wires: wires.map(({ from, to, label }) => ({
      from,
      to,
      label: label ? labelSize(label) : undefined,
    })),
  };
  const layout = await layOut(request);
  const middle = ({ box }: PlacedBlock) => Math.round(box.y + box.height / 2);
  return {
    ...layout,
    family,
    blocks: blocks
      .map(({ nodes }, at) => ({
        nodes,
        grid: new Grid(nodes.length),
        box: layout.blocks[at] as Box,
      }))
      .sort((a, b) =>
        Math.abs(middle(a) - middle(b)) > 1 ? middle(a) - middle(b) : a.box.x - b.box.x,
      ),
    wires: wires.map((wire, at) => ({
      ...wire,
      place: layout.wires[at] as Layout["wires"][number],
    })),
  };
}

/** The latest finished drawing. While one is being laid out, only the newest family waits. */
export function useDrawing(family: Family) {
  const [done, setDone] = useState<{
    family?: Family;
    tries?: number;
    drawing?: Drawing;
    error?: unknown;
  }>({});
  const tries = useTries(!!done.error);
  const busy = useRef(false);
  useEffect(() => {
    if (busy.current || (done.family === family && done.tries === tries)) return;
    busy.current = true;
    draw(family)
      .finally(() => {
        busy.current = false;
      })
      .then(
        (drawing) => setDone({ family, tries, drawing }),
        (error) => setDone({ family, tries, error }),
      );
  }, [family, tries, done]);
  return done;
}

export function boxOf(drawing: Drawing, node: RunNode): Box | undefined {
  for (const { nodes, grid, box } of drawing.blocks) {
    const index = nodes.indexOf(node);
    if (index < 0) continue;
    const cell = grid.cell(index);
    return { ...cell, x: box.x + cell.x, y: box.y + cell.y };
  }
}

/** Left and right go in reading order; up and down go by rows of cells, and then along edges. */
export function stepFrom(drawing: Drawing, node: RunNode | undefined, key: string) {
  const order = drawing.blocks.flatMap((block) => block.nodes);
  const block = node && drawing.blocks.find(({ nodes }) => nodes.includes(node));
  if (key === "End") return order.at(-1);
  if (!node || !block || key === "Home") return order[0];
  const sign = key === "ArrowLeft" || key === "ArrowUp" ? -1 : 1;
  if (key === "ArrowLeft" || key === "ArrowRight") return order[order.indexOf(node) + sign];
  const inBlock = block.nodes[block.nodes.indexOf(node) + sign * block.grid.columns];
  const linked = new Set(sign < 0 ? drawing.family.before(node) : drawing.family.after(node));
  return inBlock ?? (sign < 0 ? order.reverse() : order).find((other) => linked.has(other));
}
