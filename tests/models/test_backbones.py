"""Finding a target's backbone and framing, and attacking it, with tiny random networks on a user's own list."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import load, save
from torchvision.transforms.functional import center_crop, resize

from redloop_models.backbones import catalogue
from redloop_models.backbones.checkpoints import load_checkpoint
from redloop_models.backbones.framing import Framing, narrow_framing
from redloop_models.backbones.probes import VARIANTS, probes_of
from redloop_models.backbones.record import Record
from redloop_models.core import imagenet
from redloop_models.core.allowance import Allowance
from redloop_models.core.criteria import Misclassified, Threshold
from redloop_models.core.history import Task
from redloop_models.core.local import LocalCampaign
from redloop_models.core.outputs import Answers, OutputSpace
from redloop_models.core.pictures import Medium
from redloop_models.core.threat_models import DISTANCES
from redloop_models.strategies.learned import Learned
from redloop_models.strategies.target_models.gradient_basis import model as gradient_basis
from redloop_models.strategies.transfer.meanings import Meanings
from redloop_models.surrogates import Surrogate
from redloop_models.surrogates.bare import BareBackbone
from redloop_models.surrogates.pretrained import from_timm
from redloop_workers.model_sources import open_target

NAMES, SHAPE = ("ant", "bee", "cat"), (3, 150, 190)
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16, "patch_size": 32}
GENERATOR = torch.Generator().manual_seed(0)
PHOTOS = [resize(torch.rand(3, 5, 6, generator=GENERATOR), SHAPE[1:]).mul(200).add(25).round() / 255 for _ in range(4)]


def saved(network, folder):
    network.save_pretrained(folder)
    transformers.ViTImageProcessor().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.ViTConfig(**TINY, initializer_range=0.1)
    return {name: saved(transformers.ViTModel(config), tmp_path_factory.mktemp(name)) for name in ("own", "other")}


@pytest.fixture
def listing(tmp_path, monkeypatch):
    monkeypatch.setattr(gradient_basis, "default_members", lambda device: ([], []))

    def write(text="built_in = false\n", **backbones):
        for name, checkpoint in backbones.items():
            text += f"[[backbone]]\nname = '{name}'\ncheckpoints = [{json.dumps(checkpoint)}]\n"
        (tmp_path / "list.toml").write_text(text)
        monkeypatch.setenv(catalogue.VARIABLE, str(tmp_path / "list.toml"))

    return write


class Service:
    """A linear head on a backbone, behind a resize to 256 and a crop. It rounds its probabilities."""

    def __init__(self, folder):
        self.backbone = load_checkpoint(folder)
        features = self.backbone(self.view(torch.stack(PHOTOS)))
        self.head = torch.nn.Linear(16, 3).requires_grad_(False)
        weight = torch.randn(3, 16, generator=torch.Generator().manual_seed(1))
        self.head.weight.copy_(weight * 2 / ((features - features.mean(0)) @ weight.T).std())
        self.head.bias.copy_(-self.head.weight @ features.mean(0))

    def view(self, pixels):
        return center_crop(resize(pixels, [256]), [224])

    def logits(self, pixels):
        return self.head(self.backbone(self.view(pixels)))

    def __call__(self, pixels):
        shares = self.logits(torch.from_numpy(pixels)).softmax(1).round(decimals=4).clamp(min=5e-5)
        return Answers(shares.log().numpy(), OutputSpace(kind="probabilities", classes=3, names=NAMES, certainty=1))

    def floors(self):
        """Of the linearised target, in L2."""
        floors = []
        for photo in PHOTOS:
            scores = self.logits(photo[None])[0]
            slopes = torch.autograd.functional.jacobian(lambda each: self.logits(each[None])[0], photo).flatten(1)
            gaps = (scores.max() - scores) / (slopes - slopes[scores.argmax()]).norm(dim=1)
            floors.append(float(gaps.nan_to_num(np.inf).min()) / photo.numel() ** 0.5)
        return np.array(floors)


def start(*, budget=130, surrogates=(), allowance=None, **task):
    task = {"criterion": Misclassified(), "threat_model": DISTANCES["l2"], "medium": Medium()} | task
    allowance = allowance or Allowance(width=100, per_request=1, rounds=None, budget=budget)
    strategy, photos = Learned(surrogates=surrogates, effort=0.5, device="cpu"), [each.numpy() for each in PHOTOS]
    return LocalCampaign(strategy, Task(shapes=[SHAPE] * len(photos), **task), photos, allowance)


def finish(campaign, target):
    *_, history = campaign.run(target)
    return history, Record.restore(campaign.state)


def search_only(campaign, target, lose=lambda slot: False):
    """Run until the search for a backbone is over, with the state stored and read again in each round."""
    while not Record.restore(campaign.state).done:
        for number, slot in reversed(campaign.ask().items()):
            if not lose(number):
                picture = campaign.history.pixels.picture(number)
                campaign.tell({number: slot}, target(picture.pixels[None]))
        campaign.state = load(save(campaign.state))
    return Record.restore(campaign.state)


def test_a_listed_backbone_is_found_through_a_service_and_its_head_is_learnt(folders, listing):
    listing(Other=folders["other"], Gone="timm/no_such_network", Own=folders["own"])
    service = Service(folders["own"])
    history, record = finish(start(), service)
    assert (record.framing.crop, record.framing.stretch, record.use) == (0.875, False, "learnt head")
    queries = int((history.rows["probe"] & ~history.rows["slope"]).sum())
    assert record.findings() == {
        "backbone": "Own",
        "backbone_note": f"This model is built on Own. That took {queries} queries to find. "
        f"Changes made for it moved the scores {record.gain:.0f} times as far as those for other networks.",
    }
    assert 2 < record.gain < 200
    assert record.notes()[0].startswith("The search for a backbone skipped Gone.")
    assert history.score < 1.5 * service.floors().mean()


def test_no_backbone_is_named_for_a_stranger_and_the_search_takes_a_tenth_at_most(folders, listing):
    listing("without = ['ResNet-50 (torchvision V2)', 'CLIP ViT-B/32', 'CLIP ViT-B/16']\n", Other=folders["other"])
    record = search_only(start(budget=160), Service(folders["own"]))
    assert (record.backbone, record.findings()) == (None, {})
    assert 10 <= len(record.tests) <= 16


def test_a_stranger_that_heeds_a_probe_upside_down_too_is_not_named(folders, listing):
    """These two have patches of one size, so any pattern that repeats with the patches moves both."""
    listing("without = ['ResNet-50 (torchvision V2)', 'CLIP ViT-B/32', 'CLIP ViT-B/16']\n", Other=folders["other"])
    record = search_only(start(budget=480), Service(folders["own"]))
    assert any(test.control for test in record.tests)
    assert record.findings() == {}


def test_answers_to_tests_may_be_lost_or_come_in_any_order(folders, listing):
    listing(Other=folders["other"], Own=folders["own"])
    allowance = Allowance(width=12, per_request=1, rounds=40)
    campaign = start(allowance=allowance, medium=Medium(eight_bit=True))
    record = search_only(campaign, Service(folders["own"]), lose=lambda number: number % 7 == 6)
    assert (record.findings()["backbone"], record.framing) == ("Own", Framing(0.875, stretch=False))
    assert any(test.row is None for test in record.tests)
    assert campaign.history.answers.min() > 1  # rounds are scarce, so candidates went beside the tests


@pytest.mark.parametrize(
    "task",
    [{"threat_model": DISTANCES["linf"], "medium": Medium(eight_bit=True)}, {"criterion": Threshold("bee", 0.3)}],
    ids=["linf", "threshold"],
)
def test_a_bare_backbone_that_is_given_needs_no_probes(folders, task):
    service = Service(folders["own"])
    history, record = finish(start(budget=48, surrogates=[service.backbone], **task), service)
    assert (record.backbone, record.findings()) == (service.backbone.name, {})
    assert history.distances.max() < 4 * service.floors().max() + 1 / 255


def test_a_bare_backbone_that_does_not_explain_the_replies_only_lends_its_gradients(folders):
    campaign = start(budget=48, surrogates=[load_checkpoint(folders["other"])])
    assert finish(campaign, Service(folders["own"]))[1].use == "gradients"


def test_a_radius_at_which_nothing_is_fooled_does_not_discredit_the_backbone(folders):
    service = Service(folders["own"])
    radius = 0.5 * service.floors().min() * np.prod(SHAPE) ** 0.5
    history, record = finish(start(budget=80, surrogates=[service.backbone], radii=(radius,)), service)
    assert not (history.best_norm <= radius).any()
    assert record.use == "learnt head"


def test_the_exact_model_is_recognised_from_the_clean_answers_with_its_crop(folders):
    service = Service(folders["own"])
    exact = Surrogate("exact", service.backbone, service.head, size=(224, 224), class_names=NAMES)
    campaign = start(budget=48, surrogates=[exact])
    history, record = finish(campaign, service)
    assert (record.tests, record.use, record.framing) == ([], "own head", Framing(0.875, stretch=False))
    assert history.score < 1.3 * service.floors().mean()

    campaign = start(budget=48, surrogates=[exact])
    assert search_only(campaign, Service(folders["other"])).backbone is None


@pytest.mark.parametrize("shape", [(224, 224), (299, 299), (480, 640), (700, 400)])
@pytest.mark.parametrize(("side", "stretch"), [(224, True), (224, False), (235, False), (248, False), (256, True)])
@pytest.mark.parametrize("mode", [2, 3], ids=["bilinear", "bicubic"])
def test_border_tests_find_what_torchvision_crops(shape, side, stretch, mode):
    def view(picture):
        return center_crop(resize(picture, [side] * (1 + stretch), mode), [224])

    picture, noticed = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0)), {}
    while not (step := narrow_framing(noticed, shape))[1]:
        noticed[step[0]] = not torch.equal(view(step[0].scramble_border(picture, (224, 224))), view(picture))
    found = Framing(step[0].crop, step[0].stretch, "bilinear" if mode == 2 else "bicubic")
    torch.testing.assert_close(found.view(picture, (224, 224)), view(picture))
    assert len(noticed) <= 5


def test_replies_that_never_change_show_no_framing():
    noticed = {}
    while not (step := narrow_framing(noticed, (299, 299)))[1]:
        noticed[step[0]] = False
    assert step[0] is None


def test_the_built_in_list_has_its_probes_and_downloads_under_two_gigabytes(monkeypatch):
    monkeypatch.delenv(catalogue.VARIABLE)
    entries = catalogue.read_catalogue()
    ready = [entry for entry in entries if not entry.last]
    assert {entry.probe_file for entry in ready} == set(catalogue.PROBE_FOLDER.glob("*.npz"))
    assert {len(probes_of(entry, torch.device("cpu"))) for entry in ready} == {VARIANTS}
    last, ordinary_surrogates = sum(entry.megabytes for entry in entries if entry.last), 500
    assert max(last, *(entry.megabytes for entry in ready)) + ordinary_surrogates < 2000
    assert f"CLIP ViT-B/16 ({last:,} MB)" in catalogue.download_notice([SHAPE], given=False)
    assert catalogue.download_notice([(3, 32, 32)], given=False) is None


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[[backbone]]\nname = 'Mine'", "backbone.0.checkpoints: Field required"),
        ("without = ['ResNet-5']", "'ResNet-5', which is not in the built-in list"),
        ("[[backbone", "cannot be read as TOML"),
    ],
)
def test_a_faulty_list_is_refused_with_its_cause(listing, text, problem):
    listing(text)
    with pytest.raises(ValueError, match=problem):
        catalogue.read_catalogue()


@pytest.mark.parametrize("kind", ["Siglip", "CLIP"])
def test_an_image_tower_is_a_surrogate_but_no_target(tmp_path, kind):
    text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = getattr(transformers, f"{kind}Config")(text_config=text, vision_config=TINY)
    network, images = getattr(transformers, f"{kind}Model")(config).eval(), torch.rand(2, 3, 224, 224)
    backbone = load_checkpoint(saved(network, tmp_path))
    torch.testing.assert_close(backbone(images), network.vision_model(2 * images - 1).pooler_output)
    assert backbone.widths == (16, 16)
    with pytest.raises(ValueError, match="no classifier"):
        open_target(str(tmp_path))


def test_a_timm_network_without_classes_is_a_bare_backbone():
    network = timm.create_model("test_vit", num_classes=0).eval()
    backbone, images = from_timm("test_vit", network), torch.rand(2, 3, 160, 160)
    assert isinstance(backbone, BareBackbone)
    torch.testing.assert_close(backbone(images), network((images - backbone.mean) / backbone.deviation))


def test_a_broad_name_covers_the_classes_that_it_means():
    names = ["other animal", "Dogs", "not_dog", "other", "vehicles"]
    animals, dogs, negated, others, vehicles = Meanings(imagenet.names()).share_out(names)
    assert dogs == list(range(151, 269))
    assert sorted(animals + dogs) == list(range(398))
    assert negated == others == []
    assert imagenet.find("snowmobile")[0] in vehicles
