import { Bench } from "../grid/Bench";
import { useKept } from "../hooks/useKept";
import { useReply } from "../hooks/useReply";
import { Canvas } from "../map/Canvas";
import { Choices } from "../parts/controls";
import { Empty, Header, Waiting } from "../parts/layout";

export function MapView() {
  const reply = useReply("map");
  const [chosen, setChosen] = useKept("chosen", { ids: [] as number[], turn: 0 });
  const [withPictures, setWithPictures] = useKept("pictures", false);
  const [panning, setPanning] = useKept("panning", false);
  const name = `lasso/${chosen.turn}`;
  return (
    <>
      <Header
        title="Map"
        lead="Similar images lie close together. Draw around some to select them. Scroll to zoom, and Shift-drag to pan."
      >
        <Choices
          name="A drag"
          value={panning}
          onChange={setPanning}
          options={[
            [false, "Select"],
            [true, "Pan"],
          ]}
        />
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
            onChoose={(ids) => setChosen({ ids, turn: chosen.turn + 1 })}
            withPictures={withPictures}
            panning={panning}
          />
          {chosen.ids.length ? (
            <Bench key={name} name={name} ids={chosen.ids} preselected hint="" />
          ) : (
            <Empty title="Nothing selected">
              <p>The images that you draw around appear here.</p>
            </Empty>
          )}
        </div>
      ) : (
        <Waiting error={reply.error} />
      )}
    </>
  );
}
