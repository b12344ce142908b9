import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from timm.data import ImageNetInfo

from redloop_models.core import imagenet
from redloop_models.core.class_files import parse_class_names, read_class_names

NAMES = ["tench, Tinca tinca", "red fox", "owl"]
IDS = ["n01440764", "n02119022", "n01622779"]
BOTH = [f"{name} [{key}]" for name, key in zip(NAMES, IDS, strict=True)]


def lines(form, names=NAMES, first=0):
    return "".join(form.format(k=k + first, name=name, id=IDS[k % 3]) + "\n" for k, name in enumerate(names))


@pytest.mark.parametrize(
    ("suffix", "text", "right"),
    [
        (".txt", "\ufefftench, Tinca tinca \r\nred fox\r\n\r\nowl\r\n\r\n", NAMES),
        (".txt", lines("{k}, {name}"), NAMES),
        (".txt", lines("{k} {name}", first=1), NAMES),
        (".txt", lines("{k}: '{name}',"), NAMES),
        (".txt", lines("{k}. {name}", first=1), NAMES),
        (".txt", lines("{name}\t{k}"), NAMES),
        (".txt", repr(dict(enumerate(NAMES))), NAMES),
        (".csv", "CategoryId,CategoryName\n" + lines('{k},"{name}"', first=1), NAMES),
        (".csv", "Our pets;\n\nname;id\nowl;2\n;\nred fox;1\ntench, Tinca tinca;0\n", NAMES),
        (".csv", "id,name,colour\n" + lines('{k}.0,"{name}",red'), NAMES),
        (".csv", "class_name\n" + lines('"{name}"'), NAMES),
        (".txt", lines("{id} {name}"), BOTH),
        (".txt", lines("{id} {k} {name}", first=1), BOTH),
        (".txt", lines("{id}"), IDS),
        (".txt", "cat, dog, owl\n", ["cat", "dog", "owl"]),
        (".txt", "grade 1\ngrade 2\ngrade 3\n", ["grade 1", "grade 2", "grade 3"]),
        (".txt", "1 star\n2 stars\n3 stars\n", ["1 star", "2 stars", "3 stars"]),
        (".txt", "0\n1\n10\n2\n", ["0", "1", "10", "2"]),
        (".txt", "logo\nlabel\nnames\nbottle\n", ["logo", "label", "names", "bottle"]),
        (".json", json.dumps(NAMES), NAMES),
        (".json", json.dumps({k: [IDS[k], NAMES[k]] for k in (2, 0, 1)}), BOTH),
        (".json", json.dumps(dict(zip(IDS, NAMES, strict=True))), BOTH),
        (".json", json.dumps({"owl": 2, "red fox": 1, NAMES[0]: 0}), NAMES),
        (".json", json.dumps({"0": 0, "1": 1, "10": 2, "2": 3}), ["0", "1", "10", "2"]),
        (".json", json.dumps([{"name": name, "id": k} for k, name in enumerate(NAMES)]), NAMES),
        (".json", json.dumps({"hidden_size": 8, "id2label": dict(enumerate(NAMES))}), NAMES),
        (".json", json.dumps({"label_names": IDS, "label_descriptions": dict(zip(IDS, NAMES, strict=True))}), BOTH),
        (".yaml", "nc: 3\nnames:\n  0: no\n  1: yes\n  2: 007\n", ["no", "yes", "007"]),
    ],
)
def test_class_names_as_they_are_published(tmp_path, suffix, text, right):
    (tmp_path / f"names{suffix}").write_bytes(text.encode())
    assert read_class_names(tmp_path / f"names{suffix}") == right


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("names.txt", None, "names.txt is not there"),
        ("names.txt", b"1,cat\n2,dog\n4,owl\n", "3 is missing"),
        ("names.txt", b"0,cat\n1,dog\n1,owl\n", "1 occurs twice"),
        ("names.txt", b"0 cat\n1 dog\nowl\n3 fox\n", "but not 'owl'"),
        ("names.txt", b"cat\n", "fewer than two"),
        ("names.txt", "cat\ndog\n".encode("utf-16"), "not UTF-8"),
        ("names.json", b'["cat", "dog"', "cannot be read"),
        ("config.json", b'{"architecture": "resnet18", "num_classes": 1000}', "--class-names imagenet"),
        ("config.json", b'{"model_type": "vit", "hidden_act": "gelu"}', "no list of names"),
    ],
)
def test_a_file_that_is_missing_or_ambiguous_is_named(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_class_names(tmp_path / name)


def test_imagenet_is_numbered_as_timm_numbers_it():
    timm = ImageNetInfo()
    right = [f"{timm.index_to_description(k)} [{timm.index_to_label_name(k)}]" for k in range(1000)]
    assert read_class_names("imagenet") == right
    assert all(imagenet.find(timm.index_to_label_name(k)) == [k] for k in range(1000))
    assert parse_class_names("\n".join(map(imagenet.description, range(1000)))) == timm.label_descriptions()


NAME = st.from_regex(r"[a-zé猫]{3,6}([ _'-][a-z]{2,5}|, [A-Z][a-z]{2,4})?", fullmatch=True)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    names=st.lists(NAME, min_size=2, max_size=6, unique=True),
    form=st.sampled_from(["{name}", " {name} ", '"{name}"', "{k} {name}", "{k},{name}", "{k}:{name}", '"{name}";{k}']),
    first=st.integers(0, 1),
    data=st.data(),
)
def test_any_list_comes_back_in_the_order_of_its_numbers(names, form, first, data):
    written = lines(form, names, first).splitlines()
    shuffled = data.draw(st.permutations(written)) if "{k}" in form else written
    assert parse_class_names("\r\n".join(shuffled)) == names


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*"\n\n,: \t\"'{}[]01", "cat", "name", "null", "\0"])),
    st.sampled_from(["", ".json", ".yml"]),
)
def test_any_text_gives_names_or_a_plain_refusal(pieces, suffix):
    try:
        names = parse_class_names("".join(pieces), suffix)
    except ValueError as error:
        assert "\n" not in str(error)
    else:
        assert len(names) > 1
        assert all(names)
