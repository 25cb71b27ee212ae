import { pictureUrl } from "../parts/Thumb";
import { colourOf } from "../state/overview";
import { type Mark, PICTURE, type Point, type Size } from "./geometry";

const MAX_NAMES = 60;

export interface Scene {
  marks: Mark[];
  size: Size;
  chosen: Set<number>;
  withPictures: boolean;
  onLoad: () => void; // a picture has arrived, so draw again
}

type Pen = CanvasRenderingContext2D;

export function draw(canvas: HTMLCanvasElement, scene: Scene) {
  canvas.width = scene.size.width * devicePixelRatio;
  canvas.height = scene.size.height * devicePixelRatio;
  const pen = canvas.getContext("2d") as Pen;
  pen.scale(devicePixelRatio, devicePixelRatio);
  if (scene.withPictures) drawPictures(pen, scene);
  else {
    drawDots(pen, scene);
    drawNames(pen, scene);
  }
}

function drawDots(pen: Pen, { marks, chosen }: Scene) {
  const radius = Math.min(5, Math.max(1, 150 / Math.sqrt(marks.length)));
  for (const [label, members] of Map.groupBy(marks, ({ label }) => label)) {
    pen.fillStyle = colourOf(label) ?? "gray";
    for (const { id, at } of members) {
      pen.globalAlpha = !chosen.size || chosen.has(id) ? 0.9 : 0.15;
      drawDot(pen, at, radius);
    }
  }
  pen.globalAlpha = 1;
}

/** A tiny dot is drawn square, which looks the same and is quicker. */
function drawDot(pen: Pen, [x, y]: Point, radius: number) {
  if (radius < 2) return pen.fillRect(x - radius, y - radius, 2 * radius, 2 * radius);
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}

const pictures = new Map<number, HTMLImageElement>();

function drawPictures(pen: Pen, { marks, chosen, onLoad }: Scene) {
  for (const { id, label, at } of marks) {
    const picture = pictures.get(id) ?? Object.assign(new Image(), { src: pictureUrl(id, 128) });
    picture.onload = onLoad;
    pictures.set(id, picture);
    const left = at[0] - PICTURE / 2;
    const top = at[1] - PICTURE / 2;
    pen.globalAlpha = !chosen.size || chosen.has(id) ? 1 : 0.3;
    pen.fillStyle = colourOf(label) ?? "gray";
    pen.fillRect(left - 2, top - 2, PICTURE + 4, PICTURE + 4);
    if (!picture.naturalWidth) continue;
    const side = Math.min(picture.naturalWidth, picture.naturalHeight);
    const cropLeft = (picture.naturalWidth - side) / 2;
    const cropTop = (picture.naturalHeight - side) / 2;
    pen.drawImage(picture, cropLeft, cropTop, side, side, left, top, PICTURE, PICTURE);
  }
}

const median = (values: number[]) => Float32Array.from(values).sort()[values.length >> 1] ?? 0;

/** Each class at its median point, the largest first, wherever there is still room. */
function drawNames(pen: Pen, { marks, size }: Scene) {
  const style = getComputedStyle(pen.canvas);
  Object.assign(pen, { textAlign: "center", lineWidth: 4, lineJoin: "round" });
  Object.assign(pen, { fillStyle: style.color, strokeStyle: style.backgroundColor });
  pen.font = `600 12px ${style.fontFamily}`;
  const largest = [...Map.groupBy(marks, ({ label }) => label)].sort(
    ([, a], [, b]) => b.length - a.length,
  );
  const taken: { x: number; y: number; half: number }[] = [];
  for (const [label, members] of largest.slice(0, MAX_NAMES)) {
    const half = pen.measureText(label).width / 2 + 4;
    const x = Math.min(Math.max(median(members.map(({ at }) => at[0])), half), size.width - half);
    const y = median(members.map(({ at }) => at[1])) - 8;
    if (taken.some((t) => Math.abs(t.x - x) < t.half + half && Math.abs(t.y - y) < 16)) continue;
    taken.push({ x, y, half });
    pen.strokeText(label, x, y);
    pen.fillText(label, x, y);
  }
}
