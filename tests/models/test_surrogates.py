import json

import pytest
import timm
import torch
from safetensors.torch import load, save
from torch import nn

from redloop_models.surrogates import Surrogate, load_native, load_timm, train_native
from redloop_models.surrogates.folding import fold_batch_norm
from redloop_models.surrogates.pretrained import from_timm


def bright_and_dark(count, shape=(3, 12, 16)):
    labels = torch.arange(count) % 2
    noise = torch.rand(count, *shape, generator=torch.Generator().manual_seed(count))
    return 0.6 * noise + 0.4 * labels.view(-1, 1, 1, 1), labels


@pytest.fixture(scope="module")
def native_file():
    return train_native(*bright_and_dark(32), architecture="resnet8", epochs=12, device="cpu")


def with_trained_statistics(network):
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight, 0.5, 1.5)
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.5, 1.5)
    return network


@pytest.mark.parametrize("architecture", ["test_resnet", "test_efficientnet"])
def test_a_timm_model_in_train_mode_is_folded_frozen_and_answers_as_in_eval(architecture):
    network = with_trained_statistics(timm.create_model(architecture)).train()
    surrogate = from_timm(architecture, network).train()
    images = torch.rand(2, 3, *surrogate.size)

    assert network.training
    expected = network.eval()((images - surrogate.mean) / surrogate.deviation)
    torch.testing.assert_close(surrogate(images), expected, atol=1e-4, rtol=1e-3)
    assert not any(isinstance(module, nn.BatchNorm2d) or module.training for module in surrogate.modules())
    assert not any(weight.requires_grad for weight in surrogate.parameters())


def test_a_convolution_that_also_feeds_a_shortcut_is_left_unfolded():
    class Shortcut(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)

        def forward(self, images):
            hidden = self.conv(images)
            return self.norm(hidden) + hidden

    network, images = with_trained_statistics(Shortcut()).eval(), torch.randn(2, 3, 8, 8)
    torch.testing.assert_close(fold_batch_norm(network, images[:1])(images), network(images))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("shape", [(1, 5, 9), (3, 8, 8), (3, 40, 6)])
def test_a_surrogate_takes_any_image(channels, shape):
    surrogate = Surrogate(
        "flat", nn.Flatten(), nn.Linear(channels * 64, 5), size=(8, 8), mean=[0.5] * channels, deviation=[0.2]
    )
    assert surrogate(torch.rand(2, *shape)).shape == (2, 5)


def test_another_resolution_leaves_the_shared_surrogate_alone():
    surrogate = from_timm("small", timm.create_model("test_resnet"))
    size = surrogate.size
    assert surrogate.at(32).size == (32, 32)
    assert surrogate.at(32).body is surrogate.body
    assert surrogate.size == size


@pytest.mark.parametrize(
    "name", ["timm/resnet5O.a1_in1k", "timm/resnet50.nope", "hf-hub:a/b", "local-dir:/tmp", "../resnet18", "a/resnet18"]
)
def test_only_plain_timm_names_are_loaded(name):
    with pytest.raises(ValueError, match="not one of timm's pretrained models"):
        load_timm(name)


def test_a_trained_surrogate_classifies_new_images(native_file):
    images, labels = bright_and_dark(20)
    assert load_native(native_file)(images).argmax(1).equal(labels)


def test_training_repeats_from_a_seed_and_reads_bytes_as_floats():
    images, labels = bright_and_dark(6, (1, 8, 8))
    pixels, shares = (images * 255).to(torch.uint8), []
    options = {"architecture": "resnet8", "epochs": 2, "device": "cpu"}
    assert train_native(pixels, labels, progress=shares.append, **options) == train_native(
        pixels / 255, labels, **options
    )
    assert shares == [0.5, 1.0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": torch.zeros(4, dtype=torch.long)}, "two classes"),
        ({"labels": torch.arange(3)}, "one label an image"),
        ({"images": torch.full((4, 3, 8, 8), torch.nan)}, "Pixels"),
        ({"architecture": "vgg"}, "resnet8, resnet10, resnet18"),
        ({"epochs": 0}, "one epoch"),
    ],
)
def test_training_refuses_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        train_native(**{"images": torch.rand(4, 3, 8, 8), "labels": torch.arange(4), **change})


def rewritten(data, weights=None, **fields):
    ((key, text),) = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"].items()
    return save(load(data) | (weights or {}), {key: json.dumps(json.loads(text) | fields)})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "not a surrogate file"),
        (lambda data: b"\xff" * 8 + b"[" * 100_000, "not a surrogate file"),
        (lambda data: save(load(data)), "not a surrogate file"),
        (lambda data: data[:-10], "cut short"),
        (lambda data: rewritten(data, format=2), "format 2"),
        (lambda data: rewritten(data, architecture="os.system"), "Unknown architecture"),
        (lambda data: rewritten(data, architecture="resnet18"), "not those of a resnet18"),
        (lambda data: rewritten(data, size=[10**6, 10**6]), "size"),
        (lambda data: rewritten(data, mean="grey"), "mean"),
        (lambda data: rewritten(data, size=None), "damaged"),
        (lambda data: rewritten(data, classes=10**12), "classes"),
        (lambda data: rewritten(data, {"head.bias": torch.full((2,), torch.nan)}), "NaN"),
    ],
)
def test_a_bad_file_is_refused(native_file, spoil, message):
    with pytest.raises(ValueError, match=message):
        load_native(spoil(native_file))


@pytest.mark.parametrize(
    "name", ["inception_v3", "test_convnext", "test_mambaout", "test_nfnet", "test_vit", "levit_128s", "mobilevit_xxs"]
)
def test_each_family_answers_as_timm_does_and_has_gradients_on_small_images(name):
    network = timm.create_model(name).eval()
    surrogate = from_timm(name, network)
    with torch.no_grad():
        images = torch.rand(1, 3, *surrogate.size)
        expected = network((images - surrogate.mean) / surrogate.deviation)
        assert (surrogate(images) - expected).norm() <= 1e-3 * expected.norm()
    small = torch.rand(1, 1, 28, 28, requires_grad=True)
    surrogate.at(32)(small).sum().backward()
    assert small.grad.isfinite().all()
