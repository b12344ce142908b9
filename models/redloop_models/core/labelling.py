"""What a data set says about its labels, which decides how they are matched to a target's classes."""

from typing import Literal, NamedTuple

from pydantic import BaseModel


class Labelling(BaseModel, frozen=True):
    source: Literal["array", "folders", "sheet"] = "array"  # `array` holds numbers; text counts as a sheet
    first_label: Literal[0, 1] | None = None  # 0: the user said that they are positions. 1: the NIPS 2017 layout
    numbered_names: dict[int, str] = {}  # where a sheet gives both a number and a name
    all_names: list[str] = []  # every class in the data's own order, with those of other splits and absent pictures
    lone_folder: str | None = None  # the one folder of unlabelled pictures, which may be a class or only a wrapper


class TrueObject(NamedTuple):
    """An annotated box. Its edges are shares of the picture's sides."""

    name: str
    left: float
    top: float
    right: float
    bottom: float
    crowd: bool = False  # a region of many objects, which nothing is asked to find
