import copy

import pytest
import timm
import torch

from newkind.core.errors import UserError
from newkind.trainer.model.backbone import split
from newkind.trainer.model.class_token import ClassTokenBlock
from newkind.trainer.model.pretrained import load_vit

SMALL = dict(img_size=32, patch_size=8, embed_dim=32, depth=3, num_heads=2, num_classes=0)


def random_vit(name, **arguments):
    torch.manual_seed(0)
    vit = timm.create_model(name, **SMALL | arguments).double().eval()
    with torch.no_grad():
        for parameter in vit.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return vit.float()


@pytest.mark.parametrize("trained_blocks", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "arguments", "folds"),
    [
        ("vit_tiny_patch16_224", {}, True),
        ("vit_tiny_patch16_224", {"qkv_bias": False, "pre_norm": True}, True),
        ("vit_tiny_patch16_224", {"global_pool": "avg"}, True),
        ("vit_small_patch14_reg4_dinov2", {}, True),
        ("vit_giant_patch14_dinov2", {"mlp_ratio": 4}, True),
        ("vit_tiny_patch16_224", {"qk_norm": True}, False),
        ("vit_small_patch16_dinov3", {}, False),  # rotary positions
        ("beit_base_patch16_224", {"use_shared_rel_pos_bias": True}, False),
    ],
)
def test_values_and_gradients_equal_timms(name, arguments, folds, trained_blocks):
    whole = random_vit(name, **arguments)
    ours = copy.deepcopy(whole)
    pairs = list(zip(whole.blocks.parameters(), ours.blocks.parameters(), strict=True))
    prefix, tail = split(ours, image_size=32, trained_blocks=trained_blocks)
    assert isinstance(tail.blocks[-1], ClassTokenBlock) == folds

    images = torch.randint(256, (5, 32, 32, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(whole.pretrained_cfg[key]) for key in ("mean", "std"))
    pixels = ((images / 255 - mean) / std).permute(0, 3, 1, 2)
    expected = whole.fc_norm(whole.forward_features(pixels)[:, 0])
    actual = tail(prefix(images))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)

    direction = torch.randn_like(expected)
    (expected * direction).sum().backward()
    (actual * direction).sum().backward()
    trained = [(theirs, mine) for theirs, mine in pairs if mine.requires_grad]
    assert len(trained) == len(pairs) * trained_blocks // 3
    for theirs, mine in trained:
        torch.testing.assert_close(mine.grad, theirs.grad, atol=5e-5, rtol=1e-4)
    assert not any(parameter.requires_grad for parameter in prefix.parameters())


def disturbed(model):
    """timm starts some gains at 0, which would hide a lost block."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model.eval()


@pytest.mark.parametrize(
    ("name", "arguments", "trained"),
    [
        ("vit_base_patch16_siglip_224", SMALL, "blocks.2."),
        ("vit_base_patch16_siglip_gap_224", SMALL, "blocks.2."),
        ("vit_medium_patch16_reg4_gap_256", SMALL, "blocks.2."),
        ("test_resnet", {}, "layer4.0."),
        ("test_convnext", {}, ("stages.3.blocks.1.", "head.norm.")),
        ("test_efficientnet", {}, ("conv_head.", "bn2.")),
        (
            "swin_tiny_patch4_window7_224",
            dict(img_size=32, embed_dim=24, depths=(2, 2), num_heads=(2, 2), window_size=4),
            ("layers.1.blocks.1.", "norm."),
        ),
    ],
)
def test_models_with_no_class_token_give_their_own_pooled_features(name, arguments, trained):
    whole = disturbed(timm.create_model(name, **arguments | {"num_classes": 0}))
    ours = copy.deepcopy(whole)
    named = dict(ours.named_parameters())
    prefix, tail = split(ours, image_size=32, trained_blocks=1)

    images = torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(whole.pretrained_cfg[key]) for key in ("mean", "std"))
    expected, tokens = whole(((images / 255 - mean) / std).permute(0, 3, 1, 2)), prefix(images)
    assert tokens.ndim == 3 and tail.width == expected.shape[1]
    torch.testing.assert_close(actual := tail(tokens), expected, atol=1e-4, rtol=1e-4)
    actual.square().sum().backward()
    learning = {key for key, parameter in named.items() if parameter.grad is not None}
    assert learning == {key for key in named if key.startswith(trained)}


@pytest.mark.parametrize("arguments", [{}, {"reg_tokens": 2}])
def test_a_pooling_head_trains_alone_with_timms_values_and_gradients(arguments):
    whole = random_vit("vit_base_patch16_siglip_224", **arguments)
    ours = copy.deepcopy(whole)
    pairs = list(zip(whole.attn_pool.parameters(), ours.attn_pool.parameters(), strict=True))
    prefix, tail = split(ours, image_size=32, trained_blocks="auto")
    assert tail.trained_blocks == 0 and tail.is_image_text

    images = torch.randint(256, (5, 32, 32, 3), dtype=torch.uint8)
    expected = whole((images / 127.5 - 1).permute(0, 3, 1, 2))
    actual = tail(prefix(images))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)

    direction = torch.randn_like(expected)
    (expected * direction).sum().backward()
    (actual * direction).sum().backward()
    for theirs, mine in pairs:
        torch.testing.assert_close(mine.grad, theirs.grad, atol=5e-5, rtol=1e-4)
    assert sum(parameter.requires_grad for parameter in tail.parameters()) == len(pairs)


def test_with_no_pooling_head_a_block_has_to_train():
    with pytest.raises(UserError, match="no attention-pooling head"):
        split(random_vit("vit_tiny_patch16_224"), image_size=32, trained_blocks=0)


def test_a_model_whose_halves_would_compute_something_else_is_refused():
    """CaiT has a class token and `blocks`, but the token joins only after them."""
    cait = disturbed(timm.create_model("cait_xxs24_224", **SMALL))
    with pytest.raises(UserError, match="Cait, which cannot be cut"):
        split(cait, image_size=32, trained_blocks=1)


def test_fingerprint_follows_the_frozen_weights(backbone):
    def fingerprint(change=0.0, trained_blocks=1):
        vit = load_vit(str(backbone), 32)
        vit.blocks[0].mlp.fc1.bias.data[0] += change
        return split(vit, image_size=32, trained_blocks=trained_blocks)[0].fingerprint()

    assert fingerprint() == fingerprint()
    assert len({fingerprint(), fingerprint(1e-3), fingerprint(trained_blocks=2)}) == 3


def test_more_trained_blocks_than_there_are(backbone):
    with pytest.raises(UserError, match="has 2 blocks"):
        split(load_vit(str(backbone), 32), image_size=32, trained_blocks=3)
