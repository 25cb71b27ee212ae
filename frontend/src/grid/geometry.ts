// Where each tile of a grid lies, in pixels.

export const GAP = 10;
const CAPTION = { line: 14, padding: 13, letter: 8, inset: 26, maxLines: 3 };
const MIN_COLUMNS = 3;
const NARROW = 560;
const FITTING = { smallest: 92, step: 4 };

export interface Point {
  x: number;
  y: number;
}

export interface Geometry {
  margin: number;
  columns: number;
  across: number; // from one tile to the next
  down: number;
  letters: number; // that fit in a caption
}

export function measure(width: number, tileSize: number, longestName: number): Geometry {
  const margin = width < NARROW ? 12 : 20;
  const room = width - 2 * margin + GAP;
  const columns = Math.max(MIN_COLUMNS, Math.round(room / (tileSize + GAP)));
  const across = Math.max(room / columns, 40);
  const perLine = Math.max(4, Math.floor((across - GAP - CAPTION.inset) / CAPTION.letter));
  const lines = Math.min(Math.max(Math.ceil(longestName / perLine), 1), CAPTION.maxLines);
  const down = across + CAPTION.padding + lines * CAPTION.line;
  return { margin, columns, across, down, letters: lines * (perLine + 1) };
}

/** With tiles up to `tileSize`, and smaller if that brings all `count` of them into view. */
export function measureToFit(
  size: { width: number; height: number },
  tileSize: number,
  longestName: number,
  count: number,
): Geometry {
  for (let smaller = tileSize; smaller >= FITTING.smallest; smaller -= FITTING.step) {
    const geometry = measure(size.width, smaller, longestName);
    if (Math.ceil(count / geometry.columns) * geometry.down <= size.height) return geometry;
  }
  return measure(size.width, tileSize, longestName);
}

export const cornerOf = ({ margin, columns, across, down }: Geometry, place: number): Point => ({
  x: margin + (place % columns) * across,
  y: Math.floor(place / columns) * down,
});

/** The places of the tiles that the rectangle from `a` to `b` touches. Some may be past the end. */
export function placesUnder({ margin, columns, across, down }: Geometry, a: Point, b: Point) {
  function crossed(from: number, to: number, pitch: number) {
    const first = Math.max(0, Math.floor((Math.min(from, to) + GAP) / pitch));
    const last = Math.floor(Math.max(from, to) / pitch);
    return Array.from({ length: last - first + 1 }, (_, n) => first + n);
  }
  const inRow = crossed(a.x - margin, b.x - margin, across).filter((column) => column < columns);
  return crossed(a.y, b.y, down).flatMap((row) => inRow.map((column) => row * columns + column));
}
