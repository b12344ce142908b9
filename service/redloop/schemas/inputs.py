"""Data sets and surrogates."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from redloop.schemas.fields import Name, RequestModel, ResponseModel, Seed

Readiness = Literal["reading", "ready", "failed"]


def _grey_or_colour(channels: int) -> int:
    if channels not in (1, 3):
        raise ValueError("give 1 for grey or 3 for colour")
    return channels


# No Literal, which would refuse the text of a flag or a query.
Channels = Annotated[int, Field(json_schema_extra={"enum": [1, 3]}), AfterValidator(_grey_or_colour)]


class Reading(RequestModel):
    resize: str | None = Field(
        None,
        pattern=r"^[1-9][0-9]{0,3}(x[1-9][0-9]{0,3})?$",
        coerce_numbers_to_str=True,
        description="Resize every image to this, such as 224 or 320x240 (width x height)",
    )
    channels: Channels | None = Field(None, description="1 or 3. Default: 1 only if every image is grey")
    bit_depth: int | None = Field(None, ge=8, le=16, description="How many bits 16-bit images use, such as 12")
    split: Name | None = Field(None, description="The split to read, or `all`. Default: test, or else val or train")
    sample: int | None = Field(None, ge=1, le=100_000, description="Read only this many images, balanced by class")
    sample_seed: Seed = Field(0, description="Another number gives another sample")
    labels_from: Name | None = Field(
        None, description="The sheet or array that holds the labels, by its name; or `folders`, or `none`"
    )
    label_column: Name | None = Field(None, description="The column of a sheet or parquet file that holds the labels")
    first_label: int | None = Field(None, ge=0, le=1, description="0 or 1: the label of the target's first class")

    @property
    def reader_options(self) -> dict[str, Any]:
        """As `read_images` takes them."""
        return self.model_dump(include=Reading.model_fields.keys() - {"resize"}) | {"size": self.size}

    @property
    def size(self) -> tuple[int, int] | None:
        if self.resize is None:
            return None
        width, _, height = self.resize.partition("x")
        return int(width), int(height or width)


class UploadReading(Reading):
    annotations: Name | None = Field(
        None, description="For detectors: the name of the COCO file in the zip that holds the true objects"
    )


class NewDataset(UploadReading):
    name: Name = Field(description="The file's name, whose suffix tells its format", examples=["images.npz"])


class ClassFile(RequestModel):
    text: str = Field(max_length=1_000_000, description="The file's content, or the word `imagenet`")
    file_name: Name = Field("names.txt", description="Its suffix tells JSON and YAML from text")


def _with_its_owner(name: str) -> str:
    return name if "/" in name else f"timm/{name}"


class NewSurrogate(RequestModel):
    name: Annotated[Name, AfterValidator(_with_its_owner)] = Field(
        examples=["resnet50.a1_in1k"], description="A timm model's name, or OWNER/NAME on Hugging Face"
    )


class _Checked(ResponseModel):
    id: int
    name: str
    state: Readiness
    problem: str | None
    created_at: datetime


class ClassCount(ResponseModel):
    name: str
    count: int


class DatasetDetails(ResponseModel):
    classes: list[ClassCount] = Field([], description="With how many images each has")
    splits: list[str] = Field([], description="Those that the file offers")
    split: str | None = Field(None, description="The one that was taken")
    sampled_from: int | None = Field(None, description="How many images the sample was taken from")
    objects: int = Field(0, description="How many boxes its annotations have")


class DatasetView(_Checked, DatasetDetails):
    count: int
    shape: list[int] = Field(description="Channels, height and width; empty if the sizes are mixed")
    labelled: bool
    from_pictures: bool
    notes: list[str]
    reading: UploadReading | None = Field(None, description="The settings that an upload was read with")
    can_read_again: bool = Field(False, description="Whether its upload is kept, to be read with other settings")


class DatasetImage(ResponseModel):
    position: int
    name: str
    label: str | None = Field(description="As the data set has it")
    shape: list[int] = Field(description="Channels, height and width")


class SurrogateView(_Checked):
    timm_name: str | None
    origin: Literal["published", "uploaded", "local"] = Field(description="Local is code or a folder of a command's")
