"""The int8 graph: the transformer's linear layers in 8 bits, all else in fp32.

ONNX Runtime's `quantize_dynamic` is as fast, but its error in a score is over twice as large and
changes too many answers (`benchmarks/quantization.py`). Three corrections, tuned on a few real
images, cost next to nothing when serving:

1. Input channels are centred and evened out, so that a few large ones do not use up the 8 bits
   (SmoothQuant, Xiao et al. 2023). After a LayerNorm this folds into its gain and bias.
2. Each weight's rounding error is made up for by those not yet rounded (GPTQ, Frantar et al. 2023).
3. The mean error that remains goes into the bias.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.linalg import cholesky, solve_triangular

from newkind.serving.runtime import INPUT, PROVIDERS, ort

# How much of a channel's range moves from the input into the weights. Elsewhere than after a
# LayerNorm the ranges come from rare spikes, which a few images say little about.
SMOOTHING_AFTER_NORM = 0.75
SMOOTHING = 0.5
DAMPING = 0.05  # of the inputs' covariance, which a few images only estimate
_BLOCK_ROWS = 64
_CONTRIB = "com.microsoft"


@dataclass
class LinearNodes:
    """A MatMul by constant weights [K, N], the Add of its bias, and the LayerNorm before it."""

    matmul: onnx.NodeProto
    add: onnx.NodeProto | None
    norm: onnx.NodeProto | None


class InputStatistics:
    """Running statistics of one layer's input tokens."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self.total = np.zeros(width)
        self.gram = np.zeros((width, width), np.float32)
        self.low = np.full(width, np.inf)
        self.high = np.full(width, -np.inf)

    def add(self, tokens: np.ndarray) -> None:
        self.count += len(tokens)
        self.total += tokens.sum(axis=0)
        self.gram += tokens.T @ tokens
        self.low = np.minimum(self.low, tokens.min(axis=0))
        self.high = np.maximum(self.high, tokens.max(axis=0))

    @property
    def mean(self) -> np.ndarray:
        return self.total / self.count

    @property
    def covariance(self) -> np.ndarray:
        return self.gram / self.count - np.outer(self.mean, self.mean)


def to_int8(fp32: bytes, images: np.ndarray) -> bytes:
    """Quantise the graph, tuning on uint8 [n, S, S, 3] real images."""
    model = onnx.load_from_string(fp32)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    layers = _find_linears(model.graph, constants)
    if not layers:
        raise ValueError("only a transformer's linear layers are quantized, and it has none")
    replacements: dict[str, list[onnx.NodeProto]] = {}  # by the replaced node's output
    for layer, inputs in zip(layers, _observe(fp32, layers, images), strict=True):
        replacements[layer.matmul.output[0]] = _quantise_layer(layer, inputs, constants)
        if layer.add:
            replacements[layer.add.output[0]] = []

    graph = model.graph
    nodes = [new for node in graph.node for new in replacements.get(node.output[0], [node])]
    used = {name for node in nodes for name in node.input}
    kept = [numpy_helper.from_array(a, name) for name, a in constants.items() if name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    model.opset_import.append(helper.make_opsetid(_CONTRIB, 1))
    return model.SerializeToString(deterministic=True)


def _find_linears(graph: onnx.GraphProto, constants: dict[str, np.ndarray]) -> list[LinearNodes]:
    """The layers that run on every token. Those on the class token alone cost next to nothing."""
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in graph.value_info}
    producers = {node.output[0]: node for node in graph.node}
    consumers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            consumers[name].append(node)

    layers = []
    for node in graph.node:
        if node.op_type != "MatMul" or ranks.get(node.input[0]) != 3:
            continue
        weights = constants.get(node.input[1])
        if weights is None or weights.ndim != 2:
            continue
        if node.input[0] in constants:  # the learnt query of attention pooling
            continue
        before = producers[node.input[0]]
        after = consumers[node.output[0]]
        only_added_to = [follower.op_type for follower in after] == ["Add"]
        bias = constants.get(after[0].input[1]) if only_added_to else None
        biased = bias is not None and bias.shape == weights.shape[1:]
        normed = (
            before.op_type == "LayerNormalization"
            and len(consumers[before.output[0]]) == 1
            and all(name in constants for name in before.input[1:])
        )
        layers.append(LinearNodes(node, after[0] if biased else None, before if normed else None))
    return layers


def _observe(fp32: bytes, layers: list[LinearNodes], images: np.ndarray) -> list[InputStatistics]:
    model = onnx.load_from_string(fp32)
    names = sorted({layer.matmul.input[0] for layer in layers})
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model.SerializeToString(), options, [PROVIDERS["cpu"]])
    seen: dict[str, InputStatistics] = {}
    for start in range(0, len(images), 4):
        values = session.run(names, {INPUT: images[start : start + 4]})
        for name, tokens in zip(names, values, strict=True):
            width = tokens.shape[-1]
            seen.setdefault(name, InputStatistics(width)).add(tokens.reshape(-1, width))
    return [seen[layer.matmul.input[0]] for layer in layers]


def _quantise_layer(
    layer: LinearNodes, inputs: InputStatistics, constants: dict[str, np.ndarray]
) -> list[onnx.NodeProto]:
    """The nodes that compute the layer from `(x - shift) / spread`. Adds their constants."""
    source = layer.matmul.input[0]
    stem = layer.matmul.output[0]

    def constant(name: str, value: np.ndarray, dtype: type = np.float32) -> str:
        constants[f"{stem}.{name}"] = value.astype(dtype)
        return f"{stem}.{name}"

    weights = constants[layer.matmul.input[1]].astype(np.float64)
    shift = inputs.mean if layer.norm else np.zeros(len(weights))
    reach = np.maximum(inputs.high - shift, shift - inputs.low)
    moved = SMOOTHING_AFTER_NORM if layer.norm else SMOOTHING
    spread = _floored(reach) ** moved / _floored(weights.std(axis=1)) ** (1 - moved)

    nodes = []
    norm = layer.norm
    if norm:
        gain, offset, *_ = [constants[name] for name in norm.input[1:]] + [np.zeros(len(weights))]
        norm.input[1:] = (
            constant("gain", gain / spread),
            constant("offset", (offset - shift) / spread),
        )
    else:
        nodes.append(helper.make_node("Mul", [source, constant("even", 1 / spread)], [stem + ".x"]))
        source = stem + ".x"

    levels, steps = round_weights(
        weights * spread[:, None], inputs.covariance / np.outer(spread, spread)
    )
    bias: np.ndarray = constants[layer.add.input[1]] if layer.add else np.zeros(len(steps))
    bias = bias + inputs.mean @ weights - (inputs.mean - shift) / spread @ (levels * steps)
    operands = (
        constant("levels", levels, np.int8),
        constant("steps", steps),
        "",
        constant("bias", bias),
    )
    output = (layer.add or layer.matmul).output
    nodes.append(
        helper.make_node("DynamicQuantizeMatMul", [source, *operands], output, domain=_CONTRIB)
    )
    return nodes


def round_weights(weights: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[K, N] whole numbers and [N] steps, whose product acts like `weights` on such inputs.

    Without VNNI, x86 adds the products of rows 2i and 2i + 1 in 16 bits, and saturates. No
    pair of levels here sums past 128, which rules that out for less than giving up a bit costs.
    """
    rows = len(weights)
    pairs = weights[: rows - rows % 2 : 2] + weights[1::2]
    steps = _floored(np.abs(np.concatenate([weights, pairs])).max(axis=0), 1e-6) / 127

    # Row i of `carry` says how the rows after i make up for an error in i.
    damped = covariance + (DAMPING * covariance.diagonal().mean() + 1e-8) * np.eye(rows)
    carry = solve_triangular(cholesky(damped[::-1, ::-1], lower=True)[::-1, ::-1], np.eye(rows))
    carry = (carry / carry.diagonal()[:, None]).astype(np.float32)

    levels = (weights / steps).astype(np.float32)
    for start in range(0, rows, _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, rows)
        errors = np.zeros_like(levels[start:stop])
        for row in range(start, stop):
            wanted = levels[row] - carry[start:stop, row] @ errors
            partner = levels[row - 1] if row % 2 else 0
            levels[row] = wanted.round().clip(-128 - partner, 128 - partner).clip(-127, 127)
            errors[row - start] = wanted - levels[row]
        levels[stop:] -= carry[start:stop, stop:].T @ errors
    return levels, steps


def _floored(values: np.ndarray, share: float = 0.01) -> np.ndarray:
    """Keep a dead channel from being blown up."""
    return np.maximum(values, share * values.max() + 1e-12)
