import { useEffect, useRef, useState } from "preact/hooks";
import { useTries } from "../api/polling";
import type { ChildGroup } from "../run/group";
import type { RunNode } from "../run/node";
import { type Connector, fold } from "./folding";
import { type Box, Grid, type Layout, type LayoutRequest, labelSize, type Size } from "./geometry";
import { layOut } from "./layout";

export interface PlacedBlock {
  nodes: RunNode[];
  grid: Grid;
  box: Box;
}

export interface Drawing extends Size {
  group: ChildGroup;
  /** In reading order. */
  blocks: PlacedBlock[];
  connectors: (Connector & { place: Layout["connectors"][number] })[];
}

async function draw(group: ChildGroup): Promise<Drawing> {
  const { blocks, connectors } = fold(group);
  const request: LayoutRequest = {
    blocks: blocks.map(({ nodes }) => new Grid(nodes.length).size),
    connectors: connectors.map(({ from, to, label }) => ({
      from,
      to,
      label: label ? labelSize(label) : undefined,
    })),
  };
  const layout = await layOut(request);
  const middle = ({ box }: PlacedBlock) => Math.round(box.y + box.height / 2);
  return {
    ...layout,
    group,
    blocks: blocks
      .map(({ nodes }, at) => ({
        nodes,
        grid: new Grid(nodes.length),
        box: layout.blocks[at] as Box,
      }))
      .sort((a, b) =>
        Math.abs(middle(a) - middle(b)) > 1 ? middle(a) - middle(b) : a.box.x - b.box.x,
      ),
    connectors: connectors.map((connector, at) => ({
      ...connector,
      place: layout.connectors[at] as Layout["connectors"][number],
    })),
  };
}

/** The latest finished drawing. While one is being laid out, only the newest group waits. */
export function useDrawing(group: ChildGroup) {
  const [done, setDone] = useState<{
    group?: ChildGroup;
    tries?: number;
    drawing?: Drawing;
    error?: unknown;
  }>({});
  const tries = useTries(!!done.error);
  const busy = useRef(false);
  useEffect(() => {
    if (busy.current || (done.group === group && done.tries === tries)) return;
    busy.current = true;
    draw(group)
      .finally(() => {
        busy.current = false;
      })
      .then(
        (drawing) => setDone({ group, tries, drawing }),
        (error) => setDone({ group, tries, error }),
      );
  }, [group, tries, done]);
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
  const linked = new Set(sign < 0 ? drawing.group.before(node) : drawing.group.after(node));
  return inBlock ?? (sign < 0 ? order.reverse() : order).find((other) => linked.has(other));
}
