"""Our int8 against ONNX Runtime's own quantization, on a finished run's model and images.

python -m benchmarks.quantization RUN
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from newkind.core.card import ModelCard, model_folder
from newkind.core.model_folder import read_graph
from newkind.datasets.dataset import Dataset
from newkind.runs.results import Results
from newkind.serving.runtime import Session
from newkind.trainer.finish.fp32_fallback import fallback_margin, with_fp32_fallback
from newkind.trainer.finish.int8 import _find_linears, to_int8
from newkind.trainer.finish.precisions import TUNING_IMAGES


def stock_graphs(fp32: bytes) -> Iterator[tuple[str, bytes]]:
    """`quantize_dynamic`, per channel, on the layers that ours quantizes."""
    from onnxruntime.quantization import QuantType, quantize_dynamic  # after `runtime` has

    model = onnx.load_from_string(fp32)
    constants = {w.name: onnx.numpy_helper.to_array(w) for w in model.graph.initializer}
    layers = [layer.matmul.name for layer in _find_linears(model.graph, constants)]
    for weights in (QuantType.QInt8, QuantType.QUInt8):
        model = onnx.load_from_string(fp32)
        model.graph.ClearField("value_info")
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.onnx")
            quantize_dynamic(
                model, file, ["MatMul"], True, weight_type=weights, nodes_to_quantize=layers
            )
            yield f"ONNX Runtime, {weights.name} weights", file.read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--images", type=int, default=200)
    arguments = parser.parse_args()

    card, dataset = ModelCard.load(arguments.run), Dataset(Results(arguments.run).shards)
    rows = range(TUNING_IMAGES + arguments.images)  # packing shuffled them
    images = np.stack([card.preprocessing.prepare(dataset.read(row)) for row in rows])
    tuning, judging = np.split(images, [TUNING_IMAGES])

    fp32 = read_graph(model_folder(arguments.run), card, "fp32")
    int8 = to_int8(fp32, tuning)
    guarded = with_fp32_fallback(int8, fp32, fallback_margin(int8, fp32, tuning))
    graphs = {"fp32": fp32, **dict(stock_graphs(fp32)), "ours": int8, "with fallback": guarded}

    print("| | Agrees with fp32 | Error in the lead | CPU ms an image |\n|---|--:|--:|--:|")
    exact = None
    for name, graph in graphs.items():
        session = Session(graph, threads=1)
        session.run(judging[:1])
        began = time.process_time()
        scores = session.run(judging)[1]
        seconds = (time.process_time() - began) / len(judging)
        exact = scores if exact is None else exact
        same = np.mean(scores.argmax(axis=1) == exact.argmax(axis=1))
        errors = np.diff(np.take_along_axis(scores - exact, exact.argsort()[:, -2:], axis=1))
        print(f"| {name} | {same:.1%} | {np.sqrt(np.mean(errors**2)):.4f} | {1e3 * seconds:.1f} |")


if __name__ == "__main__":
    main()
