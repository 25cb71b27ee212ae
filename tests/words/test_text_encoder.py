import numpy as np
import pytest

from newkind.core.errors import UserError
from newkind.features.vectors import unit
from newkind.words.export import export_text_encoder
from newkind.words.text_encoder import GRAPH, TextEncoder, encoder_folder

pytestmark = pytest.mark.slow


@pytest.fixture
def encoder(siglip):
    return TextEncoder(encoder_folder(export_text_encoder(str(siglip.folder))))


def test_the_export_gives_the_embeddings_of_transformers(siglip, encoder):
    from tests.words.tiny_siglip import token_ids

    texts = ["this is a photo of red.", "this is a photo of a blue photo."]
    expected = siglip.model.text_model(token_ids(siglip.tokenizer, texts)).pooler_output
    found = encoder.embed(["RED", "a_Blue-photo"])
    np.testing.assert_allclose(found, unit(expected.detach().numpy()), atol=1e-4)


def test_a_long_text_is_cut_and_still_ends(siglip, encoder):
    [ids] = encoder.tokenize(["photo " * 500]).tolist()
    assert ids == siglip.tokenizer.encode("photo") * 11 + [1]


def test_the_export_and_a_list_of_names_are_made_once(siglip, encoder, monkeypatch):
    graph = encoder_folder(export_text_encoder(str(siglip.folder))) / GRAPH
    written = graph.stat().st_mtime_ns
    export_text_encoder(str(siglip.folder))
    assert graph.stat().st_mtime_ns == written

    names = ["red", "blue", "photo"] * 7
    expected = encoder.embed(names)
    encoder.embed_lists(names)
    monkeypatch.delattr(TextEncoder, "embed")
    np.testing.assert_allclose(encoder.embed_lists(names), expected, atol=1e-5)


def test_a_folder_with_no_text_tower_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"Cannot get tokenizer\.model"):
        export_text_encoder(str(tmp_path))
