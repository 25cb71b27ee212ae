"""Finding a pretrained backbone by name and loading it, whole, as a timm model."""

import json
import logging
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, LocalEntryNotFoundError
from timm.models._hub import load_state_dict_from_hf, load_state_dict_from_path
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from newkind.core.errors import TransientError, UserError
from newkind.trainer.model import from_transformers
from newkind.trainer.model.weights import require_whole, unwrapped

log = logging.getLogger(__name__)

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


def load_vit(name: str, image_size: int) -> nn.Module:
    """Load a timm name, a Hugging Face repository or a folder, for square images of this size.

    Despite the name, any kind of timm model loads. `pretrained_cfg` has its normalisation.
    """
    try:
        model: Any = _load(name, image_size)
    except Exception as error:  # timm, the hub and its HTTP client share no base class
        raise _explained(name, error) from error
    patch = getattr(getattr(model, "patch_embed", None), "patch_size", (1,))[0]
    if image_size % patch:
        raise UserError(
            f"model.image_size is {image_size}, but this backbone cuts images into patches of "
            f"{patch} pixels. Use a multiple of {patch}, such as {-(-image_size // patch) * patch}."
        )
    return model.eval()


def public_name(name: str) -> str:
    """What a plan, report or model calls the backbone. For a folder, that leaves out its place."""
    path = Path(name)
    return path.absolute().name if path.is_absolute() or path.is_dir() else name


def _load(name: str, image_size: int) -> nn.Module:
    is_folder = Path(name).is_dir()
    if timm.is_model(name) and not is_folder:
        return _load_timm(name, image_size)
    if not is_folder and not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise ValueError("there is no such folder, and timm has no model of that name")

    config = _read_json(name, "config.json")
    kind = config.get("model_type")
    if kind not in from_transformers.FAMILIES and "architecture" not in config:
        raise ValueError(
            f"its config.json is neither timm's nor that of a DINOv2, ViT, CLIP or SigLIP "
            f"(its model_type is {kind!r})"
        )
    weights = load_state_dict_from_path(name) if is_folder else load_state_dict_from_hf(name)
    if kind in from_transformers.FAMILIES:
        return from_transformers.convert(config, _processor(name), weights, image_size)
    source = f"{'local-dir' if is_folder else 'hf-hub'}:{name}"
    return _load_timm(source, image_size, unwrapped(weights, _first_weight(config)))


def _read_json(name: str, file: str) -> dict[str, Any]:
    path = Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))
    return json.loads(path.read_bytes())


def _processor(name: str) -> dict[str, Any]:
    """How `transformers` prepares this checkpoint's images; empty if it does not say."""
    for file in ("preprocessor_config.json", "processor_config.json"):
        try:
            content = _read_json(name, file)
        except (FileNotFoundError, EntryNotFoundError):
            continue
        return content.get("image_processor", content)
    log.warning("%s has no preprocessor_config.json: using its family's normalisation.", name)
    return {}


def _first_weight(config: dict[str, Any]) -> str:
    """The name of the weight that a timm model applies first."""
    usual = timm.get_pretrained_cfg(config["architecture"])
    layer = config.get("pretrained_cfg", config).get("first_conv") or (usual and usual.first_conv)
    return f"{layer[0] if isinstance(layer, list | tuple) else layer}.weight"


def _load_timm(source: str, image_size: int, weights: dict[str, Tensor] | None = None) -> nn.Module:
    """timm ignores missing weights when it drops a classifier, so hooks record what it loads."""
    overlay = {"source": "", "state_dict": weights} if weights is not None else None
    arguments: dict[str, Any] = {"num_classes": 0, "pretrained_cfg_overlay": overlay}
    reports = []

    def watch(parent: nn.Module, _name: str, _child: nn.Module) -> None:
        hook = parent.register_load_state_dict_post_hook(lambda _, keys: reports.append(keys))
        hooks.enter_context(hook)

    with ExitStack() as hooks, register_module_module_registration_hook(watch):
        try:
            model = timm.create_model(source, pretrained=True, img_size=image_size, **arguments)
        except TypeError as error:
            if "img_size" not in str(error):
                raise
            model = timm.create_model(source, pretrained=True, **arguments)  # takes any size
    if reports:  # JAX checkpoints load by another way, which names every weight
        require_whole(model, *reports[-1])
    model.pretrained_cfg.pop("state_dict", None)  # type: ignore[union-attr, operator]
    return model


def _explained(name: str, error: Exception) -> UserError:
    reason = " ".join(str(error).split())[:600].rstrip(".") or repr(error)
    failure = f"Cannot load model.backbone {name!r}: {reason}."
    if _is_passing(error):
        return TransientError(
            f"{failure}\nRun the same command again, or give a folder with the model's files."
        )
    return UserError(
        f"{failure}\nGive a timm name, a Hugging Face repository such as facebook/dinov2-small, "
        "or a folder with the model's config.json and weights."
    )


def _is_passing(error: BaseException | None) -> bool:
    """Whether the hub could not be reached, or asked us to try again later."""
    if error is None:
        return False
    if isinstance(error, HfHubHTTPError):
        return error.response.status_code in _PASSING_STATUSES
    if isinstance(error, LocalEntryNotFoundError):  # the hub gave no file, and its cause says why
        cause = error.__cause__
        return not isinstance(cause, HfHubHTTPError) or _is_passing(cause)
    # The hub's HTTP client differs between its releases.
    names = {kind.__name__ for kind in type(error).__mro__}
    return bool(names & {"TransportError", "ConnectionError", "TimeoutError", "URLError"})
