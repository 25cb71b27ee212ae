"""A tiny SigLIP in the layout of `transformers`, which knows the names of some colours."""

import io

import numpy as np
import sentencepiece
import torch

from newkind.words.text_encoder import PROMPT

COLOURS = {
    "red": (255, 0, 0),
    "green": (0, 128, 0),
    "blue": (0, 0, 255),
    "yellow": (255, 255, 0),
    "white": (255, 255, 255),
    "black": (0, 0, 0),
}
LENGTH = 12
_TOWER = dict(hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=4)


def token_ids(tokenizer, texts):
    """As SigLIP 2 was trained: the tokens, then 1 for the end, then 0 up to the full length."""
    rows = [[*tokenizer.encode(text), 1] for text in texts]
    return torch.tensor([row + [0] * (LENGTH - len(row)) for row in rows])


@torch.no_grad()
def write_tiny_siglip(folder, transformers):
    """Its weights are random, but for the text head: that is solved to match the images."""
    prompts = [PROMPT.format(colour) for colour in COLOURS]
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(prompts),
        model_writer=proto,
        model_type="word",
        vocab_size=15,
        minloglevel=2,
        **dict(pad_id=0, eos_id=1, bos_id=2, unk_id=3),
    )
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())

    torch.manual_seed(0)
    tokens = dict(vocab_size=15, max_position_embeddings=LENGTH, bos_token_id=2, eos_token_id=1)
    config = transformers.SiglipConfig(
        text_config=_TOWER | tokens, vision_config=_TOWER | dict(image_size=112, patch_size=16)
    )
    model = transformers.SiglipModel(config).eval()
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    table = model.text_model.embeddings.token_embedding.weight
    table.copy_((5 * table).half())

    pixels = torch.tensor(list(COLOURS.values())) / 127.5 - 1
    images = model.vision_model(pixels[:, :, None, None].expand(-1, -1, 112, 112)).pooler_output
    images = torch.nn.functional.normalize(images).double().numpy()
    # Each colour's name is orthogonal to the other colours, and an unknown word to all of them.
    # Padding in a spare direction gives the names equal lengths, and so equal scores.
    *_, spare, elsewhere = np.linalg.svd(images)[2]
    names = np.linalg.pinv(images).T
    squares = (names**2).sum(axis=1, keepdims=True)
    targets = np.vstack([names + np.sqrt(squares.max() - squares) * spare, elsewhere])
    ids = token_ids(tokenizer, [*prompts, PROMPT.format("unknown")])
    hidden = model.text_model(ids).last_hidden_state[:, -1].double().numpy()
    model.text_model.head.weight.copy_(torch.from_numpy(np.linalg.pinv(hidden) @ targets).T)
    model.text_model.head.bias.zero_()

    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.5}')
    (folder / "tokenizer.model").write_bytes(proto.getvalue())
    return model, tokenizer
