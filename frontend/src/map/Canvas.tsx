import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { useKept } from "../hooks/useKept";
import { useSize } from "../hooks/useSize";
import { Button, IconButton } from "../parts/controls";
import { Dot, Name } from "../parts/Name";
import { Thumb } from "../parts/Thumb";
import { itemOf, useItems } from "../state/items";
import { draw } from "./draw";
import {
  dotsInView,
  inside,
  type Mark,
  markAt,
  oneInEachCell,
  type Places,
  type Point,
  type Size,
  WHOLE,
  zoomed,
} from "./geometry";

const TIP = { width: 176, height: 236, offset: 28 };
const CLICK_REACH = 6; // pixels that the pointer may move during a click

interface Props {
  places: Places;
  chosen: number[];
  onChoose: (ids: number[]) => void;
  withPictures: boolean;
  panning: boolean; // a plain drag moves the map, for screens with no Shift key
}

const placeOf = (event: MouseEvent): Point => [event.offsetX, event.offsetY];

export function Canvas({ places, chosen, onChoose, withPictures, panning }: Props) {
  const frame = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const size = useSize(frame);
  const [camera, setCamera] = useKept("camera", WHOLE);
  const [lasso, setLasso] = useState<Point[]>([]);
  const [pointed, setPointed] = useState<Mark>();
  const [loads, setLoads] = useState(0);
  const grip = useRef<Point | null>(null); // where a pan holds the map

  const marks = useMemo(() => {
    const dots = dotsInView(places, camera, size);
    return withPictures ? oneInEachCell(dots, camera) : dots;
  }, [places, camera, size, withPictures]);

  useEffect(() => {
    const onLoad = () => setLoads((count) => count + 1);
    const scene = { marks, size, chosen: new Set(chosen), withPictures, onLoad };
    const request = requestAnimationFrame(() => canvas.current && draw(canvas.current, scene));
    return () => cancelAnimationFrame(request);
  }, [marks, chosen, loads]);

  function press(event: PointerEvent) {
    canvas.current?.setPointerCapture(event.pointerId);
    const [x, y] = placeOf(event);
    if (event.button || event.shiftKey || panning) grip.current = [x - camera.left, y - camera.top];
    else setLasso([[x, y]]);
  }

  function move(event: PointerEvent) {
    const [x, y] = placeOf(event);
    setPointed(event.buttons ? undefined : markAt(marks, [x, y], withPictures));
    if (grip.current) setCamera({ ...camera, left: x - grip.current[0], top: y - grip.current[1] });
    else if (lasso.length) setLasso((before) => [...before, [x, y]]);
  }

  function release(event: PointerEvent) {
    grip.current = null;
    if (!lasso.length) return;
    const [x, y] = placeOf(event);
    const isClick = lasso.every((point) => Math.hypot(point[0] - x, point[1] - y) < CLICK_REACH);
    const clicked = markAt(marks, [x, y], withPictures);
    const taken = marks.filter((mark) => (isClick ? mark === clicked : inside(mark.at, lasso)));
    onChoose(taken.map(({ id }) => id));
    setLasso([]);
  }

  function wheel(event: WheelEvent) {
    event.preventDefault();
    setPointed(undefined);
    setCamera(zoomed(camera, placeOf(event), Math.exp(-event.deltaY / 400)));
  }

  const zoomBy = (factor: number) =>
    setCamera(zoomed(camera, [size.width / 2, size.height / 2], factor));

  return (
    <div class="canvas" ref={frame}>
      <canvas
        ref={canvas}
        role="img"
        aria-label="Map of the pile"
        onPointerDown={press}
        onPointerMove={move}
        onPointerUp={release}
        onPointerLeave={() => setPointed(undefined)}
        onWheel={wheel}
        onContextMenu={(event) => event.preventDefault()}
      />
      <svg>
        <polygon points={lasso.join(" ")} />
      </svg>
      <div class="row zoom">
        {camera !== WHOLE && <Button onClick={() => setCamera(WHOLE)}>Show all</Button>}
        <IconButton name="plus" title="Zoom in" onClick={() => zoomBy(2)} />
        <IconButton name="minus" title="Zoom out" onClick={() => zoomBy(0.5)} />
      </div>
      {pointed && <Tip mark={pointed} room={size} />}
    </div>
  );
}

function Tip({ mark: { id, label, at }, room }: { mark: Mark; room: Size }) {
  useItems([id]);
  const fitsRight = at[0] + TIP.offset + TIP.width < room.width;
  const left = fitsRight ? at[0] + TIP.offset : at[0] - TIP.offset - TIP.width;
  const top = Math.max(0, Math.min(at[1], room.height - TIP.height));
  return (
    <div class="tip" style={{ left: `${left}px`, top: `${top}px`, width: `${TIP.width}px` }}>
      <Thumb key={id} id={id} />
      <div class="caption">
        <Dot label={label} />
        <Name label={label} />
      </div>
      <p class="path">{itemOf(id)?.path}</p>
    </div>
  );
}
