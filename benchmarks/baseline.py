"""The yardstick: a plain PyTorch and timm loop, written the way the papers describe training.

Two fresh views go through the whole network at every step, with the last block unfrozen.
Neighbours come from a dense similarity matrix and `torch.topk`. The loss functions are ours, so
that both sides compute the same objective.
"""

import io
import random

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms

from newkind.datasets.dataset import Dataset
from newkind.trainer.model.network import DebiasedHead
from newkind.trainer.model.pretrained import load_vit
from newkind.trainer.objective import amend, degcd, simgcd


class Baseline:
    def __init__(
        self, dataset: Dataset, backbone: str, size: int, classes: int, batch: int
    ) -> None:
        self.dataset, self.batch = dataset, batch
        self.vit = load_vit(backbone, size).requires_grad_(False)
        self.vit.blocks[-1].requires_grad_(True)
        width = self.vit.embed_dim
        self.projector = nn.Sequential(
            nn.Linear(width, 512), nn.GELU(), nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 256)
        )
        self.prototypes = nn.Parameter(torch.randn(classes, width))
        self.debiased = DebiasedHead(self.prototypes.detach(), 512)
        modules = nn.ModuleList([self.vit.blocks[-1], self.projector, self.debiased])
        self.optimizer = torch.optim.SGD(
            [*modules.parameters(), self.prototypes], 0.01, momentum=0.9
        )
        self.queue = F.normalize(torch.randn(2048, 256), dim=-1)
        self.features = F.normalize(torch.randn(len(dataset), width), dim=-1)
        self.predictions = torch.full((len(dataset), classes), 1 / classes)
        self.augment = transforms.Compose(
            [
                transforms.Resize(int(size / 0.875), transforms.InterpolationMode.BICUBIC),
                transforms.RandomCrop(size),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(
                    self.vit.pretrained_cfg["mean"], self.vit.pretrained_cfg["std"]
                ),
            ]
        )

    def step(self) -> None:
        rows = random.sample(range(len(self.dataset)), self.batch)
        images = [Image.open(io.BytesIO(self.dataset.read(row))).convert("RGB") for row in rows]
        pixels = torch.stack([self.augment(image) for _ in range(2) for image in images])
        token = self.vit(pixels).unflatten(0, (2, -1))
        h, z = F.normalize(token, dim=-1), F.normalize(self.projector(token), dim=-1)
        cosines = h @ F.normalize(self.prototypes, dim=-1).T

        self.optimizer.zero_grad()
        self._loss(h, z, cosines, torch.from_numpy(self.dataset.labels[rows]).long()).backward()
        self.optimizer.step()
        with torch.no_grad():
            self.queue = torch.cat([self.queue[self.batch :], z[0]])
            self.features[rows] = self.features[rows].lerp(h[0], 0.01)
            self.predictions[rows] = self.predictions[rows].lerp(
                (cosines[0] / 0.1).softmax(-1), 0.01
            )

    def _loss(self, h: Tensor, z: Tensor, cosines: Tensor, labels: Tensor) -> Tensor:
        r, debiased = self.debiased(h)
        with torch.no_grad():
            near = self.queue[(z @ self.queue.T).topk(5).indices]
            further = self.queue[(near @ self.queue.T).topk(6).indices[..., 1:]].flatten(2, 3)
            neighbourhood = self.predictions[(r @ self.features.T).topk(5).indices].mean(dim=2)
        mean = (cosines / 0.1).softmax(dim=-1).mean(dim=(0, 1))
        return (
            0.65 * simgcd.distillation(cosines, student_temp=0.1, teacher_temp=0.04)
            + 1.3 * (mean * mean.log()).sum()
            + 0.65 * amend.neighbour_contrastive(z, near, further, temp=0.2, expanded_weight=0.1)
            + 0.35 * simgcd.cross_entropy(cosines, labels, temp=0.1)
            + 0.35 * simgcd.supervised_contrastive(z, labels, temp=0.07)
            + amend.adaptive_margin(F.normalize(self.prototypes, dim=-1))
            + 0.2 * degcd.semantic_calibration(cosines, neighbourhood, temp=0.1)
            + 0.35 * degcd.debiased_contrastive(cosines, debiased, alpha=0.5, temp=0.1)
            + 0.2 * degcd.alignment(debiased, labels, temp=0.1, threshold=0.95)
        )
