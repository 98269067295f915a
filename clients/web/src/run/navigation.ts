import type { ChildGroup } from "./group";
import type { RunNode } from "./node";

/** The graph and the timeline share these nodes, their selection and these actions. */
export interface Navigation {
  group: ChildGroup;
  now: number;
  selected?: RunNode;
  select(node?: RunNode): void;
  /** Shows a parent's children. */
  open(parent: RunNode): void;
}

/** The element that a list's `aria-activedescendant` names. */
export const SELECTED_ID = "selected-node";

export const optionAttributes = (node: RunNode, selected: boolean) => ({
  id: selected ? SELECTED_ID : undefined,
  role: "option" as const,
  "aria-selected": selected,
  "aria-label": `${node.title}, ${node.status}`,
  "data-status": node.status,
});

/** Enter opens the selected parent, and Escape clears the selection and then goes up. */
export function enterOrLeave({ group, selected, select, open }: Navigation, key: string) {
  const above = group.nodes[0]?.parent?.parent;
  if (key === "Enter" && selected?.children.length) open(selected);
  else if (key === "Escape" && selected) select();
  else if (key === "Escape" && above) open(above);
}
