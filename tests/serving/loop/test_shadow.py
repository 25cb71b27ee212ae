import time

import numpy as np
import pytest

from newkind.core.card import Calibration, ModelCard
from newkind.serving.loop.promotion import promote
from tests.serving.colours import LABELS, picture
from tests.serving.servers import eventually, on_thread, rename

IMAGES = [picture(label) for label in LABELS]


@pytest.mark.slow
def test_a_shadow_is_counted_and_never_heard(colour_run, model, tmp_path):
    (shadow := tmp_path / "shadow").mkdir()
    with on_thread(colour_run, shadow=shadow, shadow_share=1) as (client, _):

        def counts(total):
            assert client.predict(*IMAGES).json() == live
            eventually(lambda: client.metric("shadow_predictions_total") >= total)
            outcomes = ("agreed", "renamed", "disagreed", "failed")
            return [client.metric("shadow_predictions_total", outcome=name) for name in outcomes]

        live = client.predict(*IMAGES).json()
        time.sleep(0.5)  # nothing counts what a resting shadow lets pass
        rename(model, {2: "blue"})
        promote(model, shadow)
        assert counts(4) == [3, 1, 0, 0]

        card = ModelCard.load(shadow)
        card.with_head(np.zeros((1, 32)), np.zeros(1), card.clusters[:1], Calibration()).save(
            shadow
        )
        assert counts(8) == [4, 1, 3, 0]

        (shadow / "model.json").write_text("{")
        assert counts(12) == [4, 1, 3, 4]
