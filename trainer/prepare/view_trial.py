"""The trial of backbone, framing, flips and image size, in that order.

Each alternative costs a pass over a few hundred labelled items. The winner's tokens are handed on
to the view cache, and tokens that the cache already has are read from it.
"""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from newkind.core.cache_folder import cache_root
from newkind.core.errors import UserError
from newkind.core.progress import progress
from newkind.runs.training_set import TrainingSet
from newkind.trainer.config.loading import updated
from newkind.trainer.config.schema import FULL_SIZE, SMALL_SIZE, Config
from newkind.trainer.data.cache import DTYPE, ViewCache
from newkind.trainer.data.encoder import Encoder, blocks
from newkind.trainer.model.backbone import Backbone
from newkind.trainer.model.pretrained import public_name
from newkind.trainer.model.readout import frozen_features
from newkind.trainer.prepare.inputs import load_backbone, views_for
from newkind.trainer.prepare.timing import seconds_per_image
from newkind.trainer.prepare.trial import Errors, Trial, can_try, log_choice, some_rows

USUAL = {"data.framing": "centre", "data.flip": True, "model.image_size": SMALL_SIZE}

log = logging.getLogger(__name__)


class OtherBackbone(NamedTuple):
    """The backbone that lost the trial."""

    name: str
    relative_time: float  # for an image, against the winner's


class View(NamedTuple):
    """How a run sees its images."""

    config: Config  # with the backbone, its trained blocks, the size, framing and flips settled
    backbone: Backbone
    centre_tokens: Mapping[int, Tensor]  # by row, those that the trial computed
    runner_up: OtherBackbone | None


class Attempt(NamedTuple):
    config: Config
    features: np.ndarray  # [n, 1 + M, D]
    errors: Errors
    centre_tokens: dict[int, Tensor]


class ViewTrial:
    """One rank calls `best_config`. Every rank then calls `view` with the result."""

    def __init__(self, data: TrainingSet, device: torch.device, seed: int) -> None:
        self._data = data
        self._device = device
        chosen = some_rows(data.given[data.rows], data.group_of(data.rows), seed)
        self._rows = data.rows[chosen]
        self._labels = data.given[self._rows]
        self._groups = data.group_of(self._rows)
        self._trial = Trial(self._labels, self._groups)
        self._backbones: dict[tuple[str, int], Backbone] = {}
        self._centre_tokens: dict[int, Tensor] = {}
        self._runner_up: OtherBackbone | None = None

    def best_config(self, asked: Config) -> Config:
        """`asked`, with a value for each of the four keys that is `auto`."""
        values = asked.flat()
        open_keys = {key for key in USUAL if values[key] == "auto"}
        config = updated(asked, {key: USUAL[key] for key in open_keys})
        if asked.is_quick:  # flips matter only to training, and the larger size costs four passes
            open_keys -= {"data.flip", "model.image_size"}

        has_labels = can_try(self._labels, self._groups)
        options = self._loadable(config, wanted=None if has_labels else 1)
        if not has_labels or (len(options) == 1 and not open_keys):
            return options[0]

        log.info("A trial on %d labelled items, with the share that is right:", len(self._rows))
        best = self._best_backbone(options)
        if "data.framing" in open_keys:
            best = self._challenge(best, "data.framing", "whole")
        changes = {}
        if "data.flip" in open_keys:
            changes["data.flip"] = self._flips_are_harmless(best)
        if "model.image_size" in open_keys:
            best = self._challenge(best, "model.image_size", FULL_SIZE)
        self._centre_tokens = best.centre_tokens
        return updated(best.config, changes)

    def view(self, config: Config) -> View:
        backbone = self._backbone(config)
        config = updated(config, {"model.trained_blocks": backbone.tail.trained_blocks})
        return View(config, backbone, self._centre_tokens, self._runner_up)

    def _loadable(self, config: Config, wanted: int | None) -> list[Config]:
        """A config for each backbone that may be chosen, up to `wanted` of them."""
        if config.model.backbone != "auto":
            return [config]
        options: list[Config] = []
        failures: list[tuple[str, UserError]] = []
        for name in config.model.trial_backbones:
            if len(options) == wanted:
                break
            option = updated(config, {"model.backbone": name})
            log.info("Loading %s...", public_name(name))
            try:
                self._backbone(option)
            except UserError as error:
                failures.append((name, error))
            else:
                options.append(option)
        if not options:
            raise failures[0][1]
        for name, failure in failures:
            reason = str(failure).splitlines()[0]
            log.warning("%s is left out of the trial. %s", public_name(name), reason)
        return options

    def _best_backbone(self, options: list[Config]) -> Attempt:
        """The cheapest comes first, and a later one has to be clearly better."""
        best = self._attempt(options[0])
        for option in options[1:]:
            other = self._attempt(option)
            if self._trial.clearly_beats(other.errors, best.errors):
                best, other = other, best
            log_choice(
                "backbone",
                winner=(public_name(best.config.model.backbone), best.errors),
                loser=(public_name(other.config.model.backbone), other.errors),
            )
            relative_time = self._seconds(other.config) / self._seconds(best.config)
            self._runner_up = OtherBackbone(other.config.model.backbone, relative_time)
        return best

    def _challenge(self, best: Attempt, key: str, value: Any) -> Attempt:
        """Try another value for one key. It has to be clearly better."""
        other = self._attempt(updated(best.config, {key: value}))
        if self._trial.clearly_beats(other.errors, best.errors):
            best, other = other, best
        log_choice(
            key.partition(".")[2].replace("_", " "),
            winner=(best.config.flat()[key], best.errors),
            loser=(other.config.flat()[key], other.errors),
        )
        return best

    def _flips_are_harmless(self, best: Attempt) -> bool:
        """Whether learning from mirrored copies too leaves the predictions as good."""
        encoder = self._encoder(best.config)
        parts = []
        with progress("  Trying flips", len(self._rows), quiet=True) as task:
            for block in blocks(self._rows):
                mirrored = self._pixels(encoder, block).flip(2)
                parts.append(self._features(best.config, encoder.encode(mirrored)))
                task.advance(len(block))
        with_flips = ("flips", self._trial.errors(best.features, np.concatenate(parts)))
        without = ("no flips", best.errors)
        if self._trial.beats(without[1], with_flips[1]):
            log_choice("mirroring", winner=without, loser=with_flips)
            return False
        log_choice("mirroring", winner=with_flips, loser=without)
        return True

    def _attempt(self, config: Config) -> Attempt:
        """Score the frozen features of the centre views."""
        encoder = self._encoder(config)
        name = public_name(config.model.backbone)
        cache = ViewCache(cache_root(config.data.cache), encoder, self._rows, backbone=name)
        is_cached = not cache.missing(views=1)
        parts = []
        computed: dict[int, Tensor] = {}
        with progress(f"  Trying {name}", len(self._rows), quiet=True) as task:
            for block in blocks(self._rows):
                if is_cached:
                    tokens = cache.reader(views=1).centre(block).to(self._device)
                else:
                    tokens = encoder.encode(self._pixels(encoder, block))
                    computed.update(zip(block.tolist(), tokens.to("cpu", DTYPE), strict=True))
                parts.append(self._features(config, tokens))
                task.advance(len(block))
        features = np.concatenate(parts)
        return Attempt(config, features, self._trial.errors(features), computed)

    @torch.no_grad()
    def _features(self, config: Config, tokens: Tensor) -> np.ndarray:
        return frozen_features(self._backbone(config).tail, tokens.float()).cpu().numpy()

    def _pixels(self, encoder: Encoder, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(encoder.views.numbered(rows)).to(self._device)

    def _seconds(self, config: Config) -> float:
        return seconds_per_image(self._encoder(config))

    def _encoder(self, config: Config) -> Encoder:
        """In fp32, so that every processor makes the same choices."""
        prefix = self._backbone(config).prefix
        return Encoder(views_for(config, self._data), prefix, self._device, bf16=False, workers=0)

    def _backbone(self, config: Config) -> Backbone:
        key = (config.model.backbone, config.model.pixels)
        if key not in self._backbones:
            self._backbones[key] = load_backbone(config.model).to(self._device)
        return self._backbones[key]
