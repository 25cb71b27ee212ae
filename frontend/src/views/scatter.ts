// The map's geometry and drawing.

import { pictureUrl } from "../parts/basics";

export interface Places {
  ids: number[];
  x: number[];
  y: number[];
  classes: number[]; // into `labels`
  labels: string[];
}

export type Point = [number, number];

/** A place is drawn at `left + zoom * x * width`, and likewise downwards. */
export interface View {
  left: number;
  top: number;
  zoom: number;
  width: number;
  height: number;
}

const MARGIN = 32;
const REACH = 16;
const PICTURE = 44;
const MAX_NAMES = 60;

export const onScreen = ({ x, y }: Places, view: View): Point[] =>
  x.map((across, n) => [
    view.left + view.zoom * (MARGIN + across * (view.width - 2 * MARGIN)),
    view.top + view.zoom * (MARGIN + (y[n] as number) * (view.height - 2 * MARGIN)),
  ]);

export function nearest(points: Point[], [x, y]: Point): number | null {
  let [best, least]: [number | null, number] = [null, REACH ** 2];
  points.forEach((point, n) => {
    const gap = (point[0] - x) ** 2 + (point[1] - y) ** 2;
    if (gap < least) [best, least] = [n, gap];
  });
  return best;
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

const pictures = new Map<number, HTMLImageElement>();

interface Scene {
  places: Places;
  points: Point[];
  view: View;
  colours: string[];
  chosen: Set<number>;
  withPictures: boolean;
  onLoad: () => void;
}

export function draw(canvas: HTMLCanvasElement, scene: Scene) {
  const { places, points, view, colours, chosen } = scene;
  canvas.width = view.width * devicePixelRatio;
  canvas.height = view.height * devicePixelRatio;
  const pen = canvas.getContext("2d") as CanvasRenderingContext2D;
  pen.scale(devicePixelRatio, devicePixelRatio);
  const radius = Math.min(5, Math.max(1, 150 / Math.sqrt(points.length)) * view.zoom ** 0.3);
  const members: number[][] = places.labels.map(() => []);
  const inView: number[] = [];
  points.forEach(([x, y], n) => {
    if (x < 0 || y < 0 || x > view.width || y > view.height) return;
    inView.push(n);
    members[places.classes[n] as number]?.push(n);
  });
  if (scene.withPictures) return drawPictures(pen, inView, scene);
  members.forEach((own, label) => {
    pen.fillStyle = colours[label] as string;
    for (const n of own) {
      const [x, y] = points[n] as Point;
      pen.globalAlpha = !chosen.size || chosen.has(places.ids[n] as number) ? 0.85 : 0.15;
      if (radius < 2) pen.fillRect(x - radius, y - radius, 2 * radius, 2 * radius);
      else {
        pen.beginPath();
        pen.arc(x, y, radius, 0, 2 * Math.PI);
        pen.fill();
      }
    }
  });
  pen.globalAlpha = 1;
  drawNames(pen, members, scene);
}

/** One in each cell of a grid, so that zooming in brings out every image. */
function drawPictures(pen: CanvasRenderingContext2D, inView: number[], scene: Scene) {
  const { places, points, view, colours, chosen } = scene;
  const taken = new Set<number>();
  const pitch = PICTURE + 6;
  for (const n of inView) {
    const [x, y] = points[n] as Point;
    const [column, row] = [Math.floor((x - view.left) / pitch), Math.floor((y - view.top) / pitch)];
    if (taken.has(row * 1e6 + column)) continue;
    taken.add(row * 1e6 + column);
    const id = places.ids[n] as number;
    let picture = pictures.get(id);
    if (!picture) {
      picture = Object.assign(new Image(), { onload: scene.onLoad, src: pictureUrl(id, 128) });
      pictures.set(id, picture);
    }
    if (!picture.naturalWidth) continue;
    const [left, top] = [view.left + column * pitch + 3, view.top + row * pitch + 3];
    const side = Math.min(picture.naturalWidth, picture.naturalHeight);
    const [across, down] = [(picture.naturalWidth - side) / 2, (picture.naturalHeight - side) / 2];
    pen.globalAlpha = !chosen.size || chosen.has(id) ? 1 : 0.3;
    pen.fillStyle = colours[places.classes[n] as number] as string;
    pen.fillRect(left - 2, top - 2, PICTURE + 4, PICTURE + 4);
    pen.drawImage(picture, across, down, side, side, left, top, PICTURE, PICTURE);
  }
}

/** Each class at its median point, the largest first, wherever there is still room. */
function drawNames(pen: CanvasRenderingContext2D, members: number[][], scene: Scene) {
  const style = getComputedStyle(pen.canvas);
  Object.assign(pen, { textAlign: "center", lineWidth: 4, lineJoin: "round" });
  Object.assign(pen, { fillStyle: style.color, strokeStyle: style.backgroundColor });
  pen.font = `600 12px ${style.fontFamily}`;
  const taken: [number, number, number][] = [];
  const largest = [...members.entries()].sort((a, b) => b[1].length - a[1].length);
  for (const [label, own] of largest.filter(([, own]) => own.length).slice(0, MAX_NAMES)) {
    const median = (axis: 0 | 1) =>
      Float32Array.from(own, (n) => (scene.points[n] as Point)[axis]).sort()[own.length >> 1] ?? 0;
    const text = scene.places.labels[label] as string;
    const half = pen.measureText(text).width / 2 + 4;
    const [x, y] = [Math.min(Math.max(median(0), half), scene.view.width - half), median(1) - 8];
    if (taken.some((t) => Math.abs(t[0] - x) < t[2] + half && Math.abs(t[1] - y) < 16)) continue;
    taken.push([x, y, half]);
    pen.strokeText(text, x, y);
    pen.fillText(text, x, y);
  }
}
