"""Writing the text tower of a SigLIP 2 checkpoint (Tschannen et al., 2025) as ONNX.

The tower is a plain transformer, so its graph is written out here. That needs neither torch nor
`transformers`, and the tests compare the result with the latter.
"""

import hashlib
import json
import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from safetensors import safe_open

from newkind.core.atomic import replacing
from newkind.core.errors import UserError
from newkind.words.text_encoder import GRAPH, TOKEN_TABLE, TOKENIZER, encoder_folder

log = logging.getLogger(__name__)

FORMAT_VERSION = 1  # a part of the key, so that each version has its own copy
_TOWER = "text_model."
_TABLE = "embeddings.token_embedding.weight"
_POSITIONS = "embeddings.position_embedding.weight"
# What `transformers` assumes where config.json is silent.
_CONFIG = {"num_hidden_layers": 12, "num_attention_heads": 12, "layer_norm_eps": 1e-6}


def export_text_encoder(model: str) -> str:
    """Make the shared copy of a model's text tower, unless it is there, and return its key.

    Args:
        model: a Hugging Face repository, or a folder with its files.
    """
    tokenizer = _model_file(model, TOKENIZER)
    config = json.loads(_model_file(model, "config.json").read_bytes())
    if config.get("model_type") != "siglip":
        raise UserError(f"{model} is not a SigLIP 2 with a fixed image size. Give one that is.")

    with safe_open(_model_file(model, "model.safetensors"), "numpy") as checkpoint:
        head = checkpoint.get_tensor(f"{_TOWER}head.weight")
        digest = hashlib.sha256(head.tobytes() + tokenizer.read_bytes()).hexdigest()
        key = f"v{FORMAT_VERSION}-{digest[:16]}"
        folder = encoder_folder(key)
        if (folder / GRAPH).is_file():
            return key
        log.info("Exporting the text encoder to %s. All runs share it.", folder)
        names = [name for name in checkpoint.keys() if name.startswith(_TOWER)]  # noqa: SIM118
        weights = {name.removeprefix(_TOWER): checkpoint.get_tensor(name) for name in names}

    with replacing(folder / TOKENIZER) as aside:
        shutil.copyfile(tokenizer, aside)
    with replacing(folder / TOKEN_TABLE) as aside, aside.open("wb") as file:
        np.save(file, weights.pop(_TABLE).astype(np.float16))
    with replacing(folder / GRAPH) as aside:
        tower = _tower(weights, _CONFIG | config.get("text_config", {}))
        aside.write_bytes(tower.SerializeToString())
    return key


def _model_file(model: str, name: str) -> Path:
    try:
        if Path(model).is_dir():
            return Path(model, name).resolve(strict=True)
        return Path(hf_hub_download(model, name))
    except Exception as error:  # the hub and its HTTP client share no base class
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise UserError(
            f"Cannot get {name} of {model}: {reason}. Check the network, or give `newkind words` "
            "a --model folder with the files of a SigLIP 2."
        ) from error


class _Graph:
    """Collects ONNX nodes. Each method returns the name of the value that it computes."""

    def __init__(self, weights: dict[str, np.ndarray], epsilon: float) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._weights = weights
        self._epsilon = epsilon

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"{kind}_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(kind, inputs, [output], **attributes))
        return output

    def constant(self, value: np.ndarray) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(value, name))
        return name

    def weight(self, name: str, *, transposed: bool = False) -> str:
        value = self._weights[name].astype(np.float32)
        return self.constant(value.T if transposed else value)

    def linear(self, layer: str, x: str) -> str:
        product = self.op("MatMul", x, self.weight(f"{layer}.weight", transposed=True))
        return self.op("Add", product, self.weight(f"{layer}.bias"))

    def norm(self, layer: str, x: str) -> str:
        gain = self.weight(f"{layer}.weight")
        bias = self.weight(f"{layer}.bias")
        return self.op("LayerNormalization", x, gain, bias, epsilon=self._epsilon)


def _tower(weights: dict[str, np.ndarray], config: dict[str, Any]) -> onnx.ModelProto:
    """Rows of the token table [B, T, D] -> embeddings [B, E]."""
    length, width = weights[_POSITIONS].shape
    graph = _Graph(weights, config["layer_norm_eps"])
    x = graph.op("Add", "tokens", graph.weight(_POSITIONS))
    for index in range(config["num_hidden_layers"]):
        layer = f"encoder.layers.{index}"
        normed = graph.norm(f"{layer}.layer_norm1", x)
        attended = _attention(graph, layer, normed, width, config["num_attention_heads"])
        x = graph.op("Add", x, attended)
        hidden = graph.linear(f"{layer}.mlp.fc1", graph.norm(f"{layer}.layer_norm2", x))
        hidden = graph.op("Gelu", hidden, approximate="tanh")
        x = graph.op("Add", x, graph.linear(f"{layer}.mlp.fc2", hidden))
    last_token = graph.op("Gather", x, graph.constant(np.array(length - 1, np.int64)), axis=1)
    output = graph.linear("head", graph.norm("final_layer_norm", last_token))

    value = onnx.helper.make_tensor_value_info
    inputs = [value("tokens", onnx.TensorProto.FLOAT, ["batch", length, width])]
    outputs = [value(output, onnx.TensorProto.FLOAT, ["batch", len(weights["head.bias"])])]
    whole = onnx.helper.make_graph(graph.nodes, "text", inputs, outputs, graph.constants)
    opset = onnx.helper.make_opsetid("", 20)
    return onnx.helper.make_model(whole, opset_imports=[opset], ir_version=9)


def _attention(graph: _Graph, layer: str, x: str, width: int, heads: int) -> str:
    head_width = width // heads
    by_head = graph.constant(np.array([0, 0, heads, head_width], np.int64))  # 0 keeps an axis

    def projected(part: str, axes: list[int]) -> str:
        flat = graph.linear(f"{layer}.self_attn.{part}_proj", x)
        return graph.op("Transpose", graph.op("Reshape", flat, by_head), perm=axes)

    queries = projected("q", [0, 2, 1, 3])  # [B, H, T, d]
    keys = projected("k", [0, 2, 3, 1])  # [B, H, d, T]
    values = projected("v", [0, 2, 1, 3])
    scale = graph.constant(np.array(head_width**-0.5, np.float32))
    scores = graph.op("Mul", graph.op("MatMul", queries, keys), scale)
    mixed = graph.op("MatMul", graph.op("Softmax", scores, axis=-1), values)
    by_token = graph.op("Transpose", mixed, perm=[0, 2, 1, 3])
    joined = graph.op("Reshape", by_token, graph.constant(np.array([0, 0, width], np.int64)))
    return graph.linear(f"{layer}.self_attn.out_proj", joined)
