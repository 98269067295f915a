/** Sizes and places in a drawing, in pixels before zooming. */

export interface Point {
  x: number;
  y: number;
}

export interface Size {
  width: number;
  height: number;
}

export type Box = Point & Size;

export interface LayoutRequest {
  blocks: Size[];
  connectors: { from: number; to: number; label?: Size }[];
}

export interface Layout extends Size {
  blocks: Box[];
  connectors: { path: string; label: Point }[];
}

const CARD: Size = { width: 188, height: 52 };
const PADDING = 10;
const HEADING = 34;
const LABEL_CHAR = 6.7;
const LABEL_CHARS = 34;

export const labelSize = (label: string): Size => ({
  width: Math.min(label.length, LABEL_CHARS) * LABEL_CHAR + 16,
  height: 20,
});

/** Where the cells of a block lie, from the block's own corner. */
export class Grid {
  readonly pitch: number;
  readonly side: number;
  readonly columns: number;
  readonly size: Size;

  constructor(readonly count: number) {
    this.pitch = count <= 300 ? 18 : count <= 3000 ? 12 : 7;
    this.side = this.pitch - Math.round(this.pitch / 5);
    const atLeast = Math.ceil((CARD.width - 2 * PADDING) / this.pitch);
    this.columns = Math.max(atLeast, Math.ceil(Math.sqrt(count * 2.5)));
    const extent = (cells: number) => (cells - 1) * this.pitch + this.side;
    const width = extent(this.columns) + 2 * PADDING;
    const height = HEADING + extent(Math.ceil(count / this.columns)) + PADDING;
    this.size = count === 1 ? CARD : { width, height };
  }

  cell(index: number): Box {
    if (this.count === 1) return { x: 0, y: 0, ...CARD };
    const x = PADDING + (index % this.columns) * this.pitch;
    const y = HEADING + Math.floor(index / this.columns) * this.pitch;
    return { x, y, width: this.side, height: this.side };
  }

  /** Out of range where there is no cell. */
  indexAt({ x, y }: Point): number {
    const column = Math.floor((x - PADDING) / this.pitch);
    const row = Math.floor((y - HEADING) / this.pitch);
    return column < 0 || column >= this.columns ? -1 : row * this.columns + column;
  }
}

export const placed = ({ x, y, width, height }: Box) => ({
  left: `${x}px`,
  top: `${y}px`,
  width: `${width}px`,
  height: `${height}px`,
});
