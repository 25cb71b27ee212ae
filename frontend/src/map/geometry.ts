// Where the map's dots and pictures are on the screen. Drawing and pointing both use these places.

import type { Schemas } from "../api";

export type Places = Schemas["MapPlaces"];
export type Point = [number, number];

/** A place is drawn at `left + zoom * x * width`, and likewise downwards. */
export interface Camera {
  left: number;
  top: number;
  zoom: number;
}

export interface Size {
  width: number;
  height: number;
}

/** One dot or picture. */
export interface Mark {
  id: number;
  label: string;
  at: Point;
}

export const WHOLE: Camera = { left: 0, top: 0, zoom: 1 };
export const PICTURE = 44;

const PITCH = PICTURE + 6;
const MARGIN = 32;
const DOT_REACH = 16;
const MAX_ZOOM = 400;

export function dotsInView(places: Places, { left, top, zoom }: Camera, size: Size): Mark[] {
  const marks = places.ids.map((id, n): Mark => {
    const x = MARGIN + (places.x[n] as number) * (size.width - 2 * MARGIN);
    const y = MARGIN + (places.y[n] as number) * (size.height - 2 * MARGIN);
    const label = places.labels[places.classes[n] as number] as string;
    return { id, label, at: [left + zoom * x, top + zoom * y] };
  });
  return marks.filter(({ at: [x, y] }) => x >= 0 && y >= 0 && x <= size.width && y <= size.height);
}

/** The first dot in each cell of a grid, moved to its middle. Zooming in brings out the others. */
export function oneInEachCell(dots: Mark[], { left, top }: Camera): Mark[] {
  const cells = new Map<string, Mark>();
  for (const dot of dots) {
    const column = Math.floor((dot.at[0] - left) / PITCH);
    const row = Math.floor((dot.at[1] - top) / PITCH);
    const at: Point = [left + (column + 0.5) * PITCH, top + (row + 0.5) * PITCH];
    if (!cells.has(`${column},${row}`)) cells.set(`${column},${row}`, { ...dot, at });
  }
  return [...cells.values()];
}

export function markAt(marks: Mark[], [x, y]: Point, arePictures: boolean): Mark | undefined {
  let nearest: Mark | undefined;
  let reach = arePictures ? PITCH / 2 : DOT_REACH;
  for (const mark of marks) {
    const across = Math.abs(mark.at[0] - x);
    const down = Math.abs(mark.at[1] - y);
    const gap = arePictures ? Math.max(across, down) : Math.hypot(across, down);
    if (gap < reach) {
      nearest = mark;
      reach = gap;
    }
  }
  return nearest;
}

/** By the even-odd rule. */
export function inside([x, y]: Point, outline: Point[]): boolean {
  let crossings = 0;
  outline.forEach(([ax, ay], n) => {
    const [bx, by] = outline.at(n - 1) as Point;
    if (ay > y !== by > y && x < ax + ((y - ay) / (by - ay)) * (bx - ax)) crossings++;
  });
  return crossings % 2 === 1;
}

/** The camera after zooming by `factor` about a point, which stays where it is. */
export function zoomed({ left, top, zoom }: Camera, [x, y]: Point, factor: number): Camera {
  const by = Math.min(factor, MAX_ZOOM / zoom);
  if (zoom * by < 1.001) return WHOLE;
  return { left: x + (left - x) * by, top: y + (top - y) * by, zoom: zoom * by };
}
