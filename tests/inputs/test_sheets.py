import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from redloop_models.images import BadImages, read_images
from support.inputs import labels_of, write

PICTURES = ["a.png", "b.png", "c.png"]
NUMBERS = {"a.png": 2, "b.png": 0, "c.png": 1}
PETS = {"a.png": "fox", "b.png": "cat", "c.png": "dog"}


@pytest.mark.parametrize(
    ("name", "text", "right"),
    [
        ("train.csv", "image_id,label\na.png,2\nb.png,0\nc.png,1\n", NUMBERS),
        ("metadata.csv", "file_name,text,label\na.png,red,fox\nb.png,grey,cat\nc.png,big,dog\n", PETS),
        ("trainLabels.csv", "id_code,diagnosis\nz9,3\na,2\nb,0\nc,1\n", NUMBERS),
        ("fotos.csv", "Meine Tiere\n\nFoto;Klasse\na.png;fox\nb.png;cat\nc.png;dog\n", PETS),
        ("data.csv", ",image,breed\n0,a,fox\n1,b,cat\n2,c,dog\n", PETS),
        ("labels.csv", "a.png 2\nb.png  0\nc.png 1 \n", NUMBERS),
        ("val.txt", "val/z.png 5\nval/a.png 2\nval/b.png 0\nval/c.png 1\n", NUMBERS),
        ("val_annotations.txt", "a.png\tfox\nb.png\tcat\nc.png\tdog\n", PETS),
        ("list.tsv", "2\ta.png\n0\tb.png\n1\tc.png\n", NUMBERS),
        ("_classes.csv", "filename, cat, dog, fox\na.png, 0, 0, 1\nb.png, 1, 0, 0\nc.png, 0, 1, 0\n", PETS),
        ("truth.csv", "image,fox,dog,cat,owl\na,1.0,0.0,0.0,0.0\nb,0.0,0.0,1.0,0.0\nc,0.0,1.0,0.0,0.0\n", PETS),
        ("units.csv", "file,cat,dog,fox\n,(%),,\na,0,0,1.0E+00\nb,1,0,0\nc,0,1,0\n", PETS),
        ("hot.csv", "file,x,y,z\na,0,0,1\nb,1,0,0\nc,0,1,0\n", {"a.png": "z", "b.png": "x", "c.png": "y"}),
        ("metadata.jsonl", "".join(json.dumps({"file_name": k, "label": v}) + "\n" for k, v in PETS.items()), PETS),
        ("labels.json", json.dumps(NUMBERS), NUMBERS),
        ("dataset.json", json.dumps({"labels": list(NUMBERS.items())}), NUMBERS),
    ],
)
def test_sheets_under_any_name_and_in_any_usual_form(tmp_path, name, text, right):
    images = read_images(write(write(tmp_path, PICTURES), {name: text}))
    assert labels_of(images) == right
    assert name == "labels.csv" or name in images.notes[0]


def test_names_with_spaces_in_a_sheet_separated_by_spaces(tmp_path):
    write(tmp_path, PICTURES, labels_txt="a.png red fox\nb.png cat\nc.png big old dog\n")
    assert labels_of(read_images(tmp_path)) == {"a.png": "red fox", "b.png": "cat", "c.png": "big old dog"}


@pytest.mark.parametrize("heads", ["label,class_id", "class_name,label", "species,species_id"])
def test_a_name_beside_a_number_is_kept(tmp_path, heads):
    write(tmp_path, PICTURES, labels_csv=f"filename,{heads}\na.png,fox,9\nb.png,cat,5\nc.png,dog,0\nd.png,owl,3\n")
    assert read_images(tmp_path).labelling.numbered_names == {9: "fox", 5: "cat", 0: "dog", 3: "owl"}


def test_a_sheet_of_more_pictures_knows_more_classes_and_other_folders(tmp_path):
    sheet = "path,label\nold/a.png,owl\nnew/a.png,fox\nnew/b.png,cat\nnew/z.png,bee\n"
    images = read_images(write(tmp_path, ["new/a.png", "new/b.png"], all_csv=sheet))
    assert labels_of(images) == {"a.png": "fox", "b.png": "cat"}
    assert images.labelling.all_names == ["bee", "cat", "fox", "owl"]


def test_ids_that_lost_their_leading_zeros(tmp_path):
    write(tmp_path, ["007.png", "012.png"], labels_csv="id,label\n12,0\n7,1\n")
    assert labels_of(read_images(tmp_path)) == {"007.png": 1, "012.png": 0}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.txt", "2\n0\n1\n", "labels.txt looks like labels, but names none of the pictures"),
        ("train.csv", "image,label\nx.png,1\n", "train.csv looks like labels, but names none"),
        ("train.csv", "image,label\na.png,1\n", "train.csv has no label for b.png, c.png"),
        ("train.csv", "", "train.csv looks like labels"),
        ("pets.csv", "foto,soort\nx.jpg,cat\ny.jpg,dog\n", "pets.csv looks like labels"),
        ("pets.csv", "file,label\na,1\nb,NaN\nc,0\n", "the labels are numbers, but some are NaN"),
        ("pets.xlsx", b"PK", "pets.xlsx may hold the labels.*CSV UTF-8"),
        ("imagelabels.mat", b"", "imagelabels.mat may hold the labels"),
        ("pets.csv", "file,kind\na.png,é\n".encode("latin-1"), "pets.csv may hold the labels.*not UTF-8"),
        ("pets.csv", "file,kind,age\na,x,1\nb,y,1\nc,x,2\n", "holds the labels: kind, age.*--label-column"),
        ("pets.csv", "file,cat,dog\na,1,0\nb,1,1\nc,0,1\n", "line 3: it marks cat, dog"),
        ("pets.csv", "file,class,class_id\na,cat,0\nb,cat,1\nc,dog,1\n", "class and class_id disagree"),
    ],
)
def test_what_looks_like_labels_is_never_dropped(tmp_path, name, content, message):
    write(write(tmp_path, PICTURES), {name: content})
    with pytest.raises(BadImages, match=message):
        read_images(tmp_path)
    unlabelled = read_images(tmp_path, labels_from="none")
    assert unlabelled.labels is None
    assert name in unlabelled.notes[0]


def test_files_that_hold_no_labels_are_only_named(tmp_path):
    others = {
        "metadata.csv": "file_name,caption,width\na.png,one,8\nb.png,two,8\nc.png,three,8\n",
        "sample_submission.csv": "id,label\na,0\nb,0\nc,0\n",
        "coco.json": json.dumps({"images": [{"file_name": "a.png"}], "annotations": []}),
        "notes.txt": "a.png is the best of these\nand a day later we took the rest\n",
        "a.txt": "0 0.5 0.5 0.1 0.1\n",
    }
    images = read_images(write(write(tmp_path, PICTURES), others))
    assert images.labels is None
    assert all(name in images.notes[0] for name in others)


def test_the_user_settles_which_column_or_sheet(tmp_path):
    write(tmp_path, PICTURES, one_csv="file,label,age\na,0,2\nb,0,0\nc,1,1\n", two_csv="file,label\na,1\nb,0\nc,1\n")
    with pytest.raises(BadImages, match=r"one\.csv, two\.csv give a\.png different labels.*--labels-from"):
        read_images(tmp_path)
    assert read_images(tmp_path, labels_from="two.csv").labels == [1, 0, 1]
    assert labels_of(read_images(tmp_path, label_column="Age")) == NUMBERS
    with pytest.raises(BadImages, match=r"no \.\./two\.csv in it"):
        read_images(tmp_path, labels_from="../two.csv")


def test_a_sheet_beside_class_folders_numbers_them_or_is_refused(tmp_path):
    write(tmp_path, ["fox/a.png", "cat/b.png", "fox/c.png"], ids_csv="file,label\na,7\nb,3\nc,7\n")
    images = read_images(tmp_path)
    assert (images.class_names, images.labelling.numbered_names) == (["cat", "fox"], {3: "cat", 7: "fox"})
    write(tmp_path, ids_csv="file,label\na,7\nb,3\nc,3\n")
    with pytest.raises(BadImages, match=r"the folders \(cat, fox\) and ids\.csv give different labels"):
        read_images(tmp_path)
    assert read_images(tmp_path, labels_from="ids.csv").labels == [7, 3, 3]
    assert read_images(tmp_path, labels_from="folders").labels == [1, 0, 1]


def test_an_unusual_column_beside_folders_that_are_no_classes(tmp_path):
    write(tmp_path, ["part_1/a.png", "part_1/b.png", "part_2/c.png"], meta_csv="image_id,dx\na,nv\nb,mel\nc,nv\n")
    with pytest.raises(BadImages, match=r"meta\.csv give different labels"):
        read_images(tmp_path)


def test_names_that_differ_in_unicode_form_or_outer_spaces_are_one_class(tmp_path):
    write(tmp_path / "sheet", PICTURES, labels_csv='file,label\na,café\nb,\uff43afe\u0301\nc," café\u00a0"\n')
    write(tmp_path / "folders", ["café/a.png", "cafe\u0301/b.png", "café /c.png", "tea/d.png"])
    assert read_images(tmp_path / "sheet").class_names == ["café"]
    assert read_images(tmp_path / "folders").labels == [0, 0, 0, 1]


WORDS = st.sampled_from(["cat", "red fox", "été", "a, b", 'say "hi"', "x;y", "猫", "=1+1", "no", "label"])


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    labels=st.lists(WORDS, min_size=4, max_size=4) | st.lists(st.integers(0, 999), min_size=4, max_size=4),
    order=st.permutations(range(4)),
    delimiter=st.sampled_from(",;\t| "),
    header=st.sampled_from([None, ("filename", "label"), ("Image ID", "CLASS"), ("foto", "soort")]),
    form=st.sampled_from(["{}.png", "{}", "./{}.png", "C:\\pets\\{}.PNG"]),
    swapped=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n", "\r\n\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_any_way_of_writing_a_sheet_gives_its_labels(
    tmp_path_factory, labels, order, delimiter, header, form, swapped, quoting, ending, encoding
):
    folder = write(tmp_path_factory.getbasetemp() / "any sheet", ["p0.png", "p1.png", "p2.png"])
    rows = [header] * bool(header) + [(form.format(f"p{index}"), labels[index]) for index in order]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=ending)
    writer.writerows(row[::-1] if swapped else row for row in rows)
    write(folder, sheet_csv=text.getvalue().encode(encoding))
    assert list(labels_of(read_images(folder)).values()) == labels[:3]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*'\n\n,,; \t"01', "a.png", "b", "file", "label", "cat", "-1", "1e9", "\0", "²"])))
def test_any_labels_csv_labels_every_picture_or_is_refused(tmp_path_factory, pieces):
    folder = write(tmp_path_factory.getbasetemp() / "any text", PICTURES[:2], labels_csv="".join(pieces))
    try:
        assert len(read_images(folder).labels) == 2
    except BadImages as error:
        assert "label" in str(error)
