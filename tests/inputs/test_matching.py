"""From files to the target's own class numbers."""

import itertools
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from redloop.errors import BadInput
from redloop.rounds.matching import doubt_after_clean_pass, match_classes
from redloop.store.originals import Catalogue
from redloop_models.core import imagenet
from redloop_models.core.outputs import OutputSpace
from redloop_models.images import read_images
from support.inputs import levels, write

DESCRIPTIONS = [imagenet.description(number) for number in range(1000)]
NIPS = "ImageId,URL,x1,y1,x2,y2,TrueLabel,TargetClass,OriginalLandingURL,License,Author,Title"


def numbered(classes, complete=True):
    return OutputSpace(kind="logits" if complete else "labels", classes=classes, complete=complete)


def listed(names, kind="logits"):
    return OutputSpace(kind=kind, classes=len(names), names=tuple(names))


def learnt(*names):
    return OutputSpace(kind="top-k", classes=max(len(names), 2), names=names, complete=False)


@pytest.fixture
def read(tmp_path):
    """Pictures in folders of these names, or with these rows in a sheet."""
    count = itertools.count()

    def read(*labels, sheet=None, **options):
        folder = tmp_path / str(next(count))
        write(folder, [f"p{k}.png" if sheet else f"{label}/p{k}.png" for k, label in enumerate(labels)])
        if sheet:
            write(folder, images_csv=f"{sheet}\n" + "".join(f"p{k},{label}\n" for k, label in enumerate(labels)))
        return Catalogue.model_validate(read_images(folder, **options))

    return read


def labels(catalogue, space):
    return match_classes(catalogue, None, space).labels


def refusal(catalogue, space, goal=None):
    with pytest.raises(BadInput) as refused:
        match_classes(catalogue, goal, space)
    return str(refused.value)


def test_alphabetical_numbers_only_where_the_folders_are_all_of_the_classes(read):
    pets = read("dog", "cat", "owl")
    assert labels(pets, numbered(3)) == [1, 0, 2]
    assert match_classes(pets, "owl", numbered(3)).goals == [2, 2, 2]
    assert "3 named classes (cat, dog, owl), but the target has 12" in refusal(pets, numbered(12))
    assert "--class-names" in refusal(pets, numbered(2))
    assert labels(read("dog", "cat", "owl", sample=2), numbered(3)) in ([1, 0], [1, 2], [0, 2])


def test_names_are_matched_however_they_are_spelt(read):
    space = listed(["Red Fox", "café", "owl, hooter", "kind_3 [n01000003]"])
    assert labels(read("red_fox", "CAFE\u0301", "owl", "n01000003"), space) == [0, 1, 2, 3]
    assert "'owls' is not among the target's class_names" in refusal(read("café", "owls"), space)


def test_names_that_look_like_numbers(read, tmp_path):
    as_torchvision_sorts = listed(sorted(map(str, range(12))))
    assert labels(read(0, 2, 10), as_torchvision_sorts) == [0, 4, 2]
    assert labels(read(0, 2, 10, first_label=0), as_torchvision_sorts) == [0, 2, 10]
    assert labels(read(50, 10, 200), listed(["10", "200", "50"])) == [2, 0, 1]
    assert labels(read("747", "a320", "1.5", "-1"), listed(["a320", "747", "-1", "1.5", "1"])) == [1, 0, 3, 2]
    assert labels(read(50, 10), learnt("10", "20")) == [2, 0]
    assert "some labels are numbers (1)" in refusal(read(1, "cat"), numbered(2))
    np.savez(tmp_path / "a.npz", images=[levels(0)] * 2, labels=[0, 2])
    assert "--first-label 0" in refusal(Catalogue.model_validate(read_images(tmp_path / "a.npz")), as_torchvision_sorts)


def test_a_name_that_the_target_has_twice_is_resolved_or_refused(read):
    assert "'crane' could be any of the target's classes 134, 517" in refusal(
        read("crane", "tench"), listed(DESCRIPTIONS)
    )
    assert labels(read("n03126707", "n02012849"), listed(DESCRIPTIONS)) == [517, 134]
    numbers = [517, 134, *range(10)]
    rows = [f'"{DESCRIPTIONS[number]}",{number}' for number in numbers]
    assert labels(read(*rows, sheet="file,label,class_id"), listed(DESCRIPTIONS)) == numbers
    assert "called 'crane'" in refusal(read(517, 0), listed(imagenet.names(), kind="labels"))
    assert labels(read("Cardigan", "maillot_tank_suit", "missile"), listed(DESCRIPTIONS)) == [264, 639, 657]


@pytest.mark.parametrize(
    ("space", "right"),
    [
        (numbered(1000), [0, 217]),
        (numbered(1001), [1, 218]),
        (listed(DESCRIPTIONS), [0, 217]),
        (listed(["background", *(name.split(",")[0] for name in DESCRIPTIONS)]), [1, 218]),
        (listed(["English springer", "tench"]), [1, 0]),
        (numbered(2), [0, 1]),
    ],
)
def test_wordnet_ids_need_no_list(read, space, right):
    assert labels(read("n01440764", "n02102040"), space) == right


def test_a_number_beside_a_name_ties_a_subset_to_the_target(read):
    subset = read("fox,9", "cat,5", sheet="file,label,class_id")
    assert labels(subset, numbered(12)) == [9, 5]
    assert labels(subset, listed(["cat", "dog", "fox"])) == [2, 0]
    assert match_classes(subset, "cat", numbered(12)).goals == [5, 5]
    assert labels(subset, numbered(2)) == [1, 0]
    assert "2 named classes" in refusal(read("fox,9", "cat,", sheet="file,label,class_id"), numbered(12))
    assert labels(read("n02102040,1", "n01440764,0", sheet="file,label,class_id"), numbered(1000)) == [217, 0]


def test_one_hot_columns_keep_their_order(read):
    hot = read("1,0,0", "0,0,1", sheet="file,owl,dog,cat")
    assert labels(hot, numbered(3)) == [0, 2]
    assert "3 named classes" in refusal(hot, numbered(10))


def test_labels_that_count_from_one(read):
    nips = read("u,0,0,1,1,306,779,u,cc,me,x", "u,0,0,1,1,1,2,u,cc,me,x", sheet=NIPS)
    assert labels(nips, numbered(1000)) == labels(nips, listed(DESCRIPTIONS)) == [305, 0]
    assert labels(nips, numbered(1001)) == [306, 1]
    named = match_classes(nips, None, learnt(DESCRIPTIONS[7], DESCRIPTIONS[0]))
    assert [named.space.names[label] for label in named.labels] == [DESCRIPTIONS[305], DESCRIPTIONS[0]]
    assert labels(read(3, 1, 2, sheet="file,label"), numbered(3)) == [2, 0, 1]
    assert labels(read(3, 1, 2, sheet="file,label"), numbered(4)) == [3, 1, 2]
    assert labels(read(3, 1, 2), numbered(3)) == [2, 0, 1]
    # Folders 1 to 10 sort as 1, 10, 2, so they could be in either order.
    assert "--first-label 1" in refusal(read(*range(1, 11)), numbered(10))
    assert labels(read(*range(1, 11), first_label=1), numbered(10)) == [*range(10)]


@pytest.mark.parametrize("folder", ["n01484850", "great_white_shark", "Great White Shark", "2"])
@pytest.mark.parametrize(
    "spelling",
    [
        imagenet.description,
        lambda number: imagenet.description(number).split(",")[0],
        lambda number: imagenet.description(number).split(",")[0].replace(" ", "_"),
        lambda number: imagenet.names()[number][-10:-1],
    ],
    ids=["descriptions", "first words", "underscores", "ids"],
)
def test_a_class_is_recognised_when_a_later_reply_first_names_it(read, folder, spelling):
    catalogue = read(folder, "1" if folder == "2" else "goldfish")
    matching = match_classes(catalogue, None, learnt(spelling(1), spelling(0)))
    later = matching.space.with_names([spelling(9), spelling(2)])
    assert matching.labels == [later.index_of(spelling(2)), 0]
    assert later.classes == 4


def test_labels_that_replies_by_name_cannot_be_tied_to(read):
    assert "cat, dog is none of them" in refusal(read("cat", "dog"), learnt(*DESCRIPTIONS[:5]))
    assert "could be" in refusal(read("panda", "tench"), learnt(*DESCRIPTIONS[:5]))
    assert "is a number, but the target answers with names" in refusal(read(0, 1), learnt("cat", "dog"))
    assert labels(read(0, 1), learnt("LABEL_1")) == [1, 0]


def test_a_label_that_no_clean_reply_names_is_doubted(read):
    def doubt(catalogue, *answers):
        matching = match_classes(catalogue, None, learnt(answers[0]))
        space = matching.space.with_names(answers)
        logits = np.full((len(answers), space.classes), np.nan)
        logits[range(len(answers)), [space.index_of(answer) for answer in answers]] = 0
        return doubt_after_clean_pass(catalogue, matching.labels, logits, space)

    assert doubt(read("cat", "red_panda"), "Cat", "red panda") is None
    assert doubt(read("cat", "dog"), "cat", "cat") is None
    assert doubt(read("tench", "goldfish"), DESCRIPTIONS[0], DESCRIPTIONS[5]) is None
    assert "never named 'birds'" in doubt(read("cat", "birds"), "cat", "bird")


def test_more_classes_than_folders_may_turn_up_later(read):
    pets = read("cat", "dog")
    first = labels(pets, numbered(2, complete=False))
    assert doubt_after_clean_pass(pets, first, np.eye(2), numbered(2, complete=False)) is None
    assert "at least 6" in doubt_after_clean_pass(pets, first, np.eye(6)[:2], numbered(6, complete=False))


def test_a_zip_of_one_folder_is_that_class_only_if_the_target_has_it(tmp_path):
    path = shutil.make_archive(tmp_path / "pets", "zip", write(tmp_path / "pets", ["dog/1.png", "dog/2.png"]))
    catalogue = Catalogue.model_validate(read_images(path))
    assert labels(catalogue, listed(["cat", "dog"])) == [1, 1]
    assert labels(catalogue, listed(["cat", "owl"])) == labels(catalogue, numbered(2)) == [None, None]


def test_goals(read):
    pets = read("cat", "dog")
    assert match_classes(pets, "Owl", listed(["owl", "dog", "cat"])).goals == [0, 0]
    assert match_classes(pets, "owl", learnt("cat")).space.names == ("cat", "dog", "owl")
    assert "3 goals for 2 images" in refusal(pets, None, [0, 1, 0])
    assert "a goal is 2" in refusal(pets, numbered(2), 2)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 999), min_size=1, max_size=8, unique=True), st.data())
def test_any_imagenet_class_is_matched_rightly_or_refused(numbers, data):
    forms = [str, imagenet.description, lambda k: DESCRIPTIONS[k].split(",")[0], lambda k: imagenet.names()[k][-10:-1]]
    form = data.draw(st.sampled_from(forms))
    catalogue = Catalogue(
        ids=numbers,
        names=[*map(str, numbers)],
        labels=numbers if form is str else [*range(len(numbers))],
        class_names=None if form is str else [*map(form, numbers)],
    )
    heard = data.draw(st.lists(st.sampled_from(DESCRIPTIONS), min_size=1, max_size=5, unique_by=str.lower))
    space = data.draw(st.sampled_from([listed(DESCRIPTIONS), learnt(*heard)]))
    try:
        matching = match_classes(catalogue, None, space)
    except BadInput as error:
        assert "crane" in str(error)
    else:
        found = [matching.space.index_of(DESCRIPTIONS[k]) for k in numbers] if not space.complete else numbers
        assert matching.labels == found or 639 in numbers  # its first word is the whole name of 638
