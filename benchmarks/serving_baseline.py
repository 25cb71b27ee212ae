"""The server that one writes first: FastAPI, and the run's network in eager fp32 torch."""

import argparse
from pathlib import Path

import torch
import uvicorn
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool

from newkind.core.card import ModelCard
from newkind.runs.folder import RunFolder
from newkind.runs.results import Results
from newkind.trainer.assembly import restored_student
from newkind.trainer.finish.outputs import _classifier
from newkind.trainer.model.network import Network
from newkind.trainer.prepare.inputs import load_backbone
from newkind.trainer.prepare.saved import saved_config
from newkind.trainer.runtime import checkpoint
from newkind.trainer.runtime.distributed import World


def create_app(run: Path, device: str) -> FastAPI:
    card, config, results = ModelCard.load(run), saved_config(RunFolder(run)), Results(run)
    backbone = load_backbone(config.model)
    student = restored_student(config, backbone.tail, checkpoint.newest(run, World()).weights())
    model = _classifier(backbone.tail, student, results.readout, results.prototypes)
    network = Network(backbone.prefix, model).eval().to(device)
    app = FastAPI()

    @torch.inference_mode()
    def answer(data: bytes) -> dict[str, object]:
        pixels = torch.from_numpy(card.preprocessing.prepare(data)).to(device)
        confidence, best = (network(pixels[None])[1][0] / 0.1).softmax(dim=0).max(dim=0)
        return {"label": card.clusters[int(best)].label, "confidence": float(confidence)}

    @app.post("/predict")
    async def predict(request: Request) -> dict[str, object]:
        return await run_in_threadpool(answer, await request.body())

    @app.get("/readyz")
    def ready() -> bool:
        return True

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, help="for each request; torch's choice by default")
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    app = create_app(arguments.run, arguments.device)
    uvicorn.run(app, port=arguments.port, log_level="warning")


if __name__ == "__main__":
    main()
