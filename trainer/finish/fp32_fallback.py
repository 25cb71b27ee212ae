"""An int8 graph that runs an image again in fp32 when its best two scores nearly tie.

Rounding changes an answer only there, so a few reruns buy more agreement than finer
quantisation of every image would at the same cost.
"""

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from newkind.serving.runtime import INPUT, OUTPUTS, Session

MARGIN_IN_ERRORS = 1.5  # leaves under a tenth of the changed answers, if errors are normal


def fallback_margin(int8: bytes, fp32: bytes, images: np.ndarray) -> float:
    """The lead under which int8's best score is in doubt, from its error on these images."""
    rough, exact = (Session(graph).run(images)[1] for graph in (int8, fp32))
    errors = np.take_along_axis(rough - exact, exact.argsort(axis=1)[:, -2:], axis=1)
    if errors.shape[1] < 2:
        return 0.0
    return round(MARGIN_IN_ERRORS * float(np.sqrt(np.mean(np.diff(errors) ** 2))), 4)


def with_fp32_fallback(int8: bytes, fp32: bytes, margin: float) -> bytes:
    """One graph with the same input and outputs. A near tie reruns its whole batch."""
    if margin <= 0:
        return int8
    model = onnx.load_from_string(int8)
    outer = model.graph
    rough = _prefixed(outer, "int8/")
    exact = _prefixed(onnx.load_from_string(fp32).graph, "fp32/")
    keep = helper.make_graph(
        [helper.make_node("Identity", [f"int8/{name}"], [f"kept/{name}"]) for name in OUTPUTS],
        "keep",
        [],
        [
            helper.make_tensor_value_info(f"kept/{name}", TensorProto.FLOAT, None)
            for name in OUTPUTS
        ],
    )
    constants = [
        numpy_helper.from_array(np.array([2], np.int64), "two"),
        numpy_helper.from_array(np.array(margin, np.float32), "margin"),
    ]
    deciding = [
        helper.make_node("TopK", ["int8/scores", "two"], ["best_two", "their_places"]),
        helper.make_node("Split", ["best_two"], ["first", "second"], axis=1, num_outputs=2),
        helper.make_node("Sub", ["first", "second"], ["leads"]),
        helper.make_node("ReduceMin", ["leads"], ["least_lead"], keepdims=0),
        helper.make_node("Less", ["least_lead", "margin"], ["close"]),
        helper.make_node("If", ["close"], OUTPUTS, then_branch=exact, else_branch=keep),
    ]
    nodes = [*rough.node, *deciding]
    weights = [*rough.initializer, *constants]
    outer.CopyFrom(helper.make_graph(nodes, outer.name, outer.input, outer.output, weights))
    return model.SerializeToString(deterministic=True)


def _prefixed(graph: onnx.GraphProto, prefix: str) -> onnx.GraphProto:
    """A copy with names of its own, which reads the images from the graph around it."""
    graph = compose.add_prefix_graph(graph, prefix)
    for node in graph.node:
        node.input[:] = [INPUT if name == prefix + INPUT else name for name in node.input]
    graph.ClearField("input")
    return graph
