from types import SimpleNamespace

import pytest

from tests.review.conftest import browser  # noqa: F401
from tests.trainer.model.conftest import transformers  # noqa: F401


@pytest.fixture(scope="session")
def siglip(transformers, tmp_path_factory):  # noqa: F811
    """The tiny model's folder, and the model and tokenizer as their own libraries run them."""
    from tests.words.tiny_siglip import write_tiny_siglip

    folder = tmp_path_factory.mktemp("siglip")
    model, tokenizer = write_tiny_siglip(folder, transformers)
    return SimpleNamespace(folder=folder, model=model, tokenizer=tokenizer)
