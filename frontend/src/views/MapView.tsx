import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { useItems, useReply, useSize } from "../hooks";
import { Button, Choices, Dot, Empty, Header, Name, Thumb, Waiting } from "../parts/basics";
import { Bench } from "../parts/Bench";
import { classOf, current } from "../store";
import { colour } from "../words";
import { draw, inside, nearest, onScreen, type Places, type Point } from "./scatter";

const WHOLE = { left: 0, top: 0, zoom: 1 };
const MAX_ZOOM = 400;
const TIP = { width: 176, height: 236 };

interface Props {
  places: Places;
  chosen: number[];
  onChoose: (ids: number[]) => void;
  withPictures: boolean;
}

function Canvas({ places, chosen, onChoose, withPictures }: Props) {
  const frame = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const size = useSize(frame);
  const [camera, setCamera] = useState(WHOLE);
  const [lasso, setLasso] = useState<Point[]>([]);
  const [pointed, setPointed] = useState<number | null>(null);
  const [loads, setLoads] = useState(0);
  const view = { ...camera, ...size };
  const points = useMemo(() => onScreen(places, view), [places, camera, size]);

  useEffect(() => {
    const colours = places.labels.map((label) => colour(classOf(label)?.cluster ?? 0));
    const onLoad = () => setLoads((count) => count + 1);
    const scene = { places, points, view, colours, chosen: new Set(chosen), withPictures, onLoad };
    const frame = requestAnimationFrame(() => canvas.current && draw(canvas.current, scene));
    return () => cancelAnimationFrame(frame);
  }, [points, chosen, withPictures, loads]);

  const place = (event: MouseEvent): Point => [event.offsetX, event.offsetY];

  function press(event: PointerEvent) {
    canvas.current?.setPointerCapture(event.pointerId);
    if (!event.button && !event.shiftKey) setLasso([place(event)]);
  }

  function move(event: PointerEvent) {
    setPointed(event.buttons ? null : nearest(points, place(event)));
    if (lasso.length) setLasso((before) => [...before, place(event)]);
    else if (event.buttons) {
      setCamera((c) => ({ ...c, left: c.left + event.movementX, top: c.top + event.movementY }));
    }
  }

  function release(event: PointerEvent) {
    if (!lasso.length) return;
    const clicked = lasso.length < 4 ? nearest(points, place(event)) : null;
    onChoose(places.ids.filter((_, n) => n === clicked || inside(points[n] as Point, lasso)));
    setLasso([]);
  }

  function zoom(event: WheelEvent) {
    event.preventDefault();
    const [x, y] = place(event);
    setPointed(null);
    setCamera(({ left, top, zoom }) => {
      const by = Math.min(Math.max(Math.exp(-event.deltaY / 400), 1 / zoom), MAX_ZOOM / zoom);
      if (zoom * by < 1.001) return WHOLE;
      return { left: x + (left - x) * by, top: y + (top - y) * by, zoom: zoom * by };
    });
  }

  return (
    <div class="canvas" ref={frame}>
      <canvas
        ref={canvas}
        role="img"
        aria-label="Map of the pile"
        onPointerDown={press}
        onPointerMove={move}
        onPointerUp={release}
        onPointerLeave={() => setPointed(null)}
        onWheel={zoom}
        onContextMenu={(event) => event.preventDefault()}
      />
      <svg>
        <polygon points={lasso.join(" ")} />
      </svg>
      {camera !== WHOLE && <Button onClick={() => setCamera(WHOLE)}>Show all</Button>}
      {pointed !== null && (
        <Tip id={places.ids[pointed] as number} at={points[pointed] as Point} room={size} />
      )}
    </div>
  );
}

function Tip({ id, at: [x, y], room }: { id: number; at: Point; room: typeof TIP }) {
  const item = useItems([id]).get(id);
  const left = x + TIP.width + 12 < room.width ? x + 12 : x - TIP.width - 12;
  const top = Math.max(0, Math.min(y + 12, room.height - TIP.height));
  return (
    <div class="tip" style={{ left: `${left}px`, top: `${top}px`, width: `${TIP.width}px` }}>
      <Thumb key={id} id={id} />
      {item && (
        <>
          <div class="caption">
            <Dot label={item.label} />
            <Name label={item.label} />
          </div>
          <p class="path">{item.path}</p>
        </>
      )}
    </div>
  );
}

export function MapView() {
  const reply = useReply<Places>("map", {}, current().step);
  const [chosen, setChosen] = useState({ ids: [] as number[], key: 0 });
  const [withPictures, setWithPictures] = useState(false);
  return (
    <>
      <Header
        title="Map"
        lead="Similar images lie close together. Draw around some to select them; scroll to zoom, and Shift-drag to pan."
      >
        <Choices
          name="Draw"
          value={withPictures}
          onChange={setWithPictures}
          options={[
            [false, "Dots"],
            [true, "Pictures"],
          ]}
        />
      </Header>
      {reply.data ? (
        <div class="map">
          <Canvas
            places={reply.data}
            chosen={chosen.ids}
            onChoose={(ids) => setChosen({ ids, key: chosen.key + 1 })}
            withPictures={withPictures}
          />
          {chosen.ids.length ? (
            <Bench key={chosen.key} ids={chosen.ids} preselected hint="" />
          ) : (
            <Empty title="Nothing selected">
              <p>The images that you draw around appear here.</p>
            </Empty>
          )}
        </div>
      ) : (
        <Waiting {...reply} />
      )}
    </>
  );
}
