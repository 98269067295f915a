import { useEffect } from "preact/hooks";
import { EdgeState } from "../gen/dagwire/v1/events_pb";
import { stateOf } from "../run/group";
import { enterOrLeave, type Navigation, SELECTED_ID } from "../run/navigation";
import { useLooseFocus } from "../ui/hooks";
import { Icon } from "../ui/Icon";
import { Loading, Problem } from "../ui/notices";
import { Card } from "./Card";
import { Cells } from "./Cells";
import { boxOf, type Drawing, stepFrom, useDrawing } from "./drawing";
import type { Connector } from "./folding";
import { labelSize } from "./geometry";
import { useViewport } from "./viewport";

const ZOOM_STEP = 1.3;
/** A connector that stands for many edges takes the first of these that any of them has. */
const STATES = [
  { value: EdgeState.TAKEN, name: "taken", words: "taken" },
  { value: EdgeState.UNSPECIFIED, name: "open", words: "not evaluated" },
  { value: EdgeState.NOT_TAKEN, name: "untaken", words: "not taken" },
] as const;

export function GraphView(props: Navigation) {
  const { drawing, error } = useDrawing(props.group);
  if (error) return <Problem error={error} />;
  return drawing ? <Canvas {...props} drawing={drawing} /> : <Loading />;
}

function Canvas({ drawing, ...navigation }: Navigation & { drawing: Drawing }) {
  const { selected, select } = navigation;
  const onlyCells = drawing.blocks.length === 1 && drawing.group.nodes.length > 1;
  const { frame, sheet, fit, scaleBy, reveal } = useViewport(drawing, onlyCells ? 1.3 : 1);
  useLooseFocus(frame);
  useEffect(() => {
    const box = selected && boxOf(drawing, selected);
    if (box) reveal(box);
  }, [selected]);

  function onKeyDown(event: KeyboardEvent) {
    const { key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (/^(Arrow|Home|End)/.test(key)) {
      event.preventDefault();
      select(stepFrom(drawing, selected, key) ?? selected);
    } else if (key === "+" || key === "=") scaleBy(ZOOM_STEP);
    else if (key === "-") scaleBy(1 / ZOOM_STEP);
    else if (key === "0") fit();
    else enterOrLeave(navigation, key);
  }

  return (
    <div class="graph">
      <div
        ref={frame}
        class="graph-frame"
        role="listbox"
        aria-label="Graph"
        aria-activedescendant={selected && SELECTED_ID}
        tabIndex={0}
        onKeyDown={onKeyDown}
        onClick={(event) => event.target === event.currentTarget && select()}
      >
        <div ref={sheet} class="graph-sheet">
          <Connectors drawing={drawing} />
          {drawing.blocks.map((block) =>
            block.nodes.length === 1 ? (
              <Card key={block.nodes[0]?.id} block={block} {...navigation} />
            ) : (
              <Cells key={block.nodes[0]?.id} block={block} {...navigation} />
            ),
          )}
        </div>
      </div>
      <div class="graph-zoom">
        <button type="button" title="Zoom out (-)" onClick={() => scaleBy(1 / ZOOM_STEP)}>
          <Icon name="minus" />
        </button>
        <button type="button" title="Zoom in (+)" onClick={() => scaleBy(ZOOM_STEP)}>
          <Icon name="plus" />
        </button>
        <button type="button" title="Fit (0)" onClick={() => fit()}>
          <Icon name="fit" />
        </button>
      </div>
    </div>
  );
}

const stateOfConnector = ({ edges }: Connector) =>
  STATES.find(({ value }) => edges.some((edge) => stateOf(edge) === value)) ?? STATES[1];

function Connectors({ drawing: { connectors, width, height } }: { drawing: Drawing }) {
  const stated = connectors.map((connector) => ({
    ...connector,
    state: stateOfConnector(connector),
  }));
  return (
    <>
      <svg class="connectors" width={width} height={height} aria-hidden="true">
        {stated.map(({ place, state, edges: [edge] }) => (
          <path
            key={place}
            d={place.path}
            data-state={state.name}
            data-edge={`${edge?.source.name} ${edge?.target.name}`}
          />
        ))}
      </svg>
      {stated
        .filter(({ label }) => label)
        .map(({ label, place, state }) => (
          <code
            key={place}
            class="connector-label"
            data-state={state.name}
            title={`${label} (${state.words})`}
            style={{
              left: `${place.label.x}px`,
              top: `${place.label.y}px`,
              maxWidth: `${labelSize(label).width}px`,
            }}
          >
            {label}
          </code>
        ))}
    </>
  );
}
