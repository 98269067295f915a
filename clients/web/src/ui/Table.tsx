import type { ComponentChildren } from "preact";

/** `figures` are the last columns, which are set to the right. */
export function Table(props: {
  columns: string[];
  figures?: string[];
  children: ComponentChildren;
}) {
  const { columns, figures = [], children } = props;
  return (
    <div class="sheet">
      <table>
        <thead>
          <tr>
            {[...columns, ...figures].map((name) => (
              <th key={name} class={figures.includes(name) ? "figure" : undefined}>
                {name}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{children}</tbody>
      </table>
    </div>
  );
}
