import { useMemo } from "preact/hooks";
import { count } from "../format";
import { type Navigation, optionAttributes } from "../run/navigation";
import type { RunNode } from "../run/node";
import { hasEnded, type NodeStatusName } from "../status";
import type { PlacedBlock } from "./drawing";
import { stem } from "./folding";
import { placed } from "./geometry";

/**
 * One path for each status. A stretch of cells in a row is a single line, which the gutters then
 * cut up, so ten thousand nodes are a few hundred segments and no elements.
 */
function pathsByStatus({ nodes, grid }: PlacedBlock): Map<NodeStatusName, string> {
  const paths = new Map<NodeStatusName, string>();
  let first = 0;
  for (const [index, { status }] of nodes.entries()) {
    const next = index + 1;
    if (next % grid.columns && nodes[next]?.status === status) continue;
    const { x, y } = grid.cell(first);
    const stretch = `M${x} ${y + grid.side / 2}h${(index - first) * grid.pitch + grid.side}`;
    paths.set(status, (paths.get(status) ?? "") + stretch);
    first = next;
  }
  return paths;
}

function guttersOf({ grid }: PlacedBlock): string {
  const bottom = grid.cell(grid.count - 1).y + grid.side + 1;
  return Array.from({ length: grid.columns - 1 }, (_, column) => {
    const { x, y } = grid.cell(column);
    return `M${x + (grid.side + grid.pitch) / 2} ${y - 1}V${bottom}`;
  }).join("");
}

function headingOf(nodes: RunNode[]): string {
  const shared = (describe: (node: RunNode) => string) => {
    const [only, ...others] = new Set(nodes.map(describe));
    return others.length ? "" : only;
  };
  return shared(stem) || shared((node) => node.type) || "nodes";
}

/** Many nodes, each as a cell. The selected node's neighbours have a dot. */
export function Cells({
  block,
  group,
  selected,
  select,
  open,
}: Navigation & { block: PlacedBlock }) {
  const { nodes, grid, box } = block;
  const heading = useMemo(() => headingOf(nodes), [nodes]);
  const dots = useMemo(() => {
    const linked = new Set(selected && [...group.before(selected), ...group.after(selected)]);
    const dot = ({ x, y }: { x: number; y: number }) =>
      `M${x + grid.side / 2} ${y + grid.side / 2}h0`;
    return nodes.map((node, index) => (linked.has(node) ? dot(grid.cell(index)) : "")).join("");
  }, [nodes, selected]);
  const ended = nodes.filter((node) => hasEnded(node.status)).length;
  const selectedAt = selected ? nodes.indexOf(selected) : -1;

  function nodeAt({ currentTarget, clientX, clientY }: MouseEvent) {
    const { left, top, width } = (currentTarget as HTMLElement).getBoundingClientRect();
    const scale = width / box.width;
    return nodes[grid.indexAt({ x: (clientX - left) / scale, y: (clientY - top) / scale })];
  }

  return (
    // biome-ignore lint/a11y: it holds options of the graph, which takes the keys.
    <div
      class="cells"
      style={placed(box)}
      onClick={(event) => select(nodeAt(event))}
      onDblClick={() => selected?.children.length && open(selected)}
      onMouseMove={(event) => {
        event.currentTarget.title = nodeAt(event)?.id ?? "";
      }}
    >
      <header>
        <strong>{heading}</strong>
        <span>
          {ended < nodes.length && `${count(ended)}/`}
          {count(nodes.length)}
        </span>
      </header>
      <svg width={box.width} height={box.height} aria-hidden="true">
        <g stroke-width={grid.side}>
          {[...pathsByStatus(block)].map(([status, path]) => (
            <path key={status} data-status={status} d={path} />
          ))}
        </g>
        <path class="gutters" d={guttersOf(block)} stroke-width={grid.pitch - grid.side} />
        <path class="dots" d={dots} stroke-width={grid.side / 2} />
      </svg>
      {selected && selectedAt >= 0 && (
        <div {...optionAttributes(selected, true)} style={placed(grid.cell(selectedAt))} />
      )}
    </div>
  );
}
