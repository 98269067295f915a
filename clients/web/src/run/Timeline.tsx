import { useEffect, useRef, useState } from "preact/hooks";
import { count, counted, duration } from "../format";
import { hasEnded } from "../status";
import { useLooseFocus } from "../ui/hooks";
import { Icon } from "../ui/Icon";
import { Empty } from "../ui/notices";
import { StatusIcon } from "../ui/status";
import { enterOrLeave, type Navigation, optionAttributes, SELECTED_ID } from "./navigation";
import type { AttemptSpan, RunNode } from "./node";

/** Only the rows in view exist, so every row has this height. */
const ROW = 28;
const SPARE_ROWS = 8;
const MOVES: Record<string, number> = {
  ArrowDown: 1,
  ArrowUp: -1,
  PageDown: 20,
  PageUp: -20,
  End: Infinity,
  Home: -Infinity,
};

const firstStart = (node: RunNode) => node.attempts[0]?.start ?? Number.MAX_VALUE;

/** About five round times within a span. */
function ticks(span: number): number[] {
  const unit = [86_400_000, 3_600_000, 60_000].find((size) => span > 4 * size) ?? 1;
  const power = unit * 10 ** Math.max(0, Math.floor(Math.log10(span / unit / 6)));
  const step = power * ([1, 2, 5].find((factor) => span / (power * factor) <= 6) ?? 10);
  return Array.from({ length: Math.ceil((span * 0.92) / step) }, (_, index) => index * step);
}

export function Timeline(navigation: Navigation) {
  const { group, now, selected, select, open } = navigation;
  const [search, setSearch] = useState("");
  const [onlyCritical, setOnlyCritical] = useState(false);
  const [scrolled, setScrolled] = useState(0);
  const list = useRef<HTMLDivElement>(null);
  useLooseFocus(list);

  const critical = group.criticalPath();
  const wanted = search.trim().toLowerCase();
  const matches = (node: RunNode) =>
    `${node.title} ${node.id} ${node.type} ${node.status}`.toLowerCase().includes(wanted);
  const rows = group.nodes
    .filter((node) => (!onlyCritical || critical.has(node)) && (!wanted || matches(node)))
    .sort((a, b) => firstStart(a) - firstStart(b));

  const endOf = (attempt: AttemptSpan) => attempt.end ?? now;
  let [start, end] = [Infinity, -Infinity];
  for (const attempt of group.nodes.flatMap((node) => node.attempts)) {
    [start, end] = [Math.min(start, attempt.start), Math.max(end, endOf(attempt))];
  }
  const span = Math.max(1, end - start);
  const share = (ms: number) => `${(100 * ms) / span}%`;

  const selectedAt = selected ? rows.indexOf(selected) : -1;
  useEffect(() => {
    const element = list.current;
    if (!element || selectedAt < 0) return;
    const least = (selectedAt + 1) * ROW - element.clientHeight;
    element.scrollTop = Math.min(selectedAt * ROW, Math.max(least, element.scrollTop));
  }, [selected]);

  function onKeyDown(event: KeyboardEvent) {
    const move = MOVES[event.key];
    if (!move) return enterOrLeave(navigation, event.key);
    event.preventDefault();
    select(rows[Math.max(0, Math.min(rows.length - 1, selectedAt + move))]);
  }

  const first = Math.max(0, Math.min(rows.length, Math.floor(scrolled / ROW)) - SPARE_ROWS);
  const inView = rows.slice(first, first + Math.ceil(innerHeight / ROW) + 2 * SPARE_ROWS);
  return (
    <div class="timeline">
      <div class="timeline-tools">
        <input
          type="search"
          aria-label="Find nodes"
          placeholder="Find by name, type or status"
          onInput={(event) => setSearch(event.currentTarget.value)}
        />
        <label class="check">
          <input
            type="checkbox"
            onChange={(event) => setOnlyCritical(event.currentTarget.checked)}
          />
          Critical path only
        </label>
        <span class="critical-key">Critical path: {counted(critical.size, "node")}</span>
      </div>
      <div class="timeline-row timeline-axis" aria-hidden="true">
        <span>{counted(rows.length, "node")}</span>
        <div class="track">
          {ticks(span).map((tick) => (
            <span key={tick} style={{ left: share(tick) }}>
              {duration(tick)}
            </span>
          ))}
        </div>
      </div>
      <div
        ref={list}
        class="timeline-list"
        role="listbox"
        aria-label="Timeline"
        aria-activedescendant={selected && SELECTED_ID}
        tabIndex={0}
        onKeyDown={onKeyDown}
        onScroll={(event) => setScrolled(event.currentTarget.scrollTop)}
      >
        {!rows.length && <Empty title="No nodes match" />}
        <div style={{ height: `${rows.length * ROW}px`, paddingTop: `${first * ROW}px` }}>
          {inView.map((node, index) => (
            // biome-ignore lint/a11y: it is an option of the list, which takes the keys.
            <div
              key={node.id}
              {...optionAttributes(node, node === selected)}
              aria-posinset={first + index + 1}
              aria-setsize={rows.length}
              aria-description={critical.has(node) ? "on the critical path" : undefined}
              class={critical.has(node) ? "timeline-row critical" : "timeline-row"}
              style={{ height: `${ROW}px` }}
              onClick={() => select(node)}
              onDblClick={() => node.children.length && open(node)}
            >
              <span title={node.id}>
                <StatusIcon status={node.status} />
                <b>{node.title}</b>
                {node.children.length > 0 && (
                  <small>
                    {count(node.children.length)}
                    <Icon name="right" />
                  </small>
                )}
              </span>
              <div class="track">
                {node.attempts.map((attempt) => (
                  <i
                    key={attempt.number}
                    data-status={attempt.status ?? node.status}
                    style={{
                      left: share(attempt.start - start),
                      width: share(endOf(attempt) - attempt.start),
                    }}
                  />
                ))}
              </div>
              <small>
                {node.state.start
                  ? duration(node.elapsed(now) ?? 0)
                  : hasEnded(node.status) && node.status}
              </small>
            </div>
          ))}
        </div>
      </div>
    </div>
  );
}
