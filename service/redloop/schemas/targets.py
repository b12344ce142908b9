"""How to reach a target, what it takes and what it gives."""

import re
from datetime import datetime
from typing import Annotated, Literal, Self

import httpx
from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from redloop.schemas.fields import PLAIN_TEXT, Duration, Name, RequestModel, ResponseModel
from redloop.schemas.limits import Limits

MAX_CLASSES = 25_000

Output = Literal["logits", "probabilities", "top-k", "labels"]
PathPart = Annotated[str, Field(max_length=200, pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$")]
PerChannel = Annotated[list[float], Field(min_length=1, max_length=4)]


def _sendable(key: SecretStr) -> SecretStr:
    text = key.get_secret_value().strip()
    if not re.fullmatch(r"[ -~]{1,4096}", text):
        raise ValueError("a key goes in a header, so it must be one line of printable ASCII")
    return SecretStr(text)


Key = Annotated[SecretStr, AfterValidator(_sendable)]


class TargetSpec(Limits):
    url: str = Field(
        max_length=2000,
        pattern=PLAIN_TEXT,
        examples=["http://127.0.0.1:8900"],
        description="The address. The command line also takes a local model: timm/NAME, FILE.onnx or FILE.py:NAME",
    )
    protocol: Literal["competition", "oip", "tfserving", "mlflow", "json"] = "competition"
    task: PathPart | None = Field(None, description="competition: the task's id")
    model: PathPart | None = Field(None, description="oip, tfserving: the model's name")

    submit: bool = Field(True, description="Submit the best examples, where the protocol has a route for it")
    timeout: Duration = Field(60, gt=0, description="For a whole call, plus a second for each MB sent")
    batch_size: int = Field(100, ge=1, le=10_000, description="The most images that one query may hold")
    auth_header: str | None = Field(
        None,
        max_length=100,
        pattern=r"^[A-Za-z0-9_-]+(: ?[A-Za-z0-9_-]+)?$",
        description="Where the key goes: a header's name, or a name and a scheme, as in 'Authorization: Bearer'",
    )

    layout: Literal["nchw", "nhwc"] = "nchw"
    dtype: Literal["float32", "float64", "uint8", "png"] = "float32"
    range: Literal["0..1", "0..255", "-1..1"] | None = Field(None, description="Default: 0..1 for floats")
    mean: PerChannel | None = Field(None, description="Subtracted after scaling to the range")
    std: PerChannel | None = Field(None, description="Divided by after that")
    input_name: Name | None = Field(None, description="The input tensor, or for json the dotted path of the images")
    output_name: Name | None = Field(None, description="The output tensor, or for json the dotted path of the rows")

    output: Output | None = Field(None, description="Default: told from the first reply")
    classes: int | None = Field(None, ge=2, le=MAX_CLASSES, description="How many, for replies that do not show all")
    class_names: list[Name] | None = Field(
        None, min_length=2, max_length=MAX_CLASSES, description="In the order of the scores"
    )

    @field_validator("url")
    @classmethod
    def _plain_http(cls, text: str) -> str:
        try:
            url = httpx.URL(text.strip())
            host = url.host
        except (httpx.InvalidURL, UnicodeError) as error:
            raise ValueError(f"not an address: {error}") from error
        if url.scheme not in ("http", "https") or not host or not 0 < (url.port or 80) < 65536:
            raise ValueError("write the address like http://host:port or https://host")
        if url.userinfo or url.query or url.fragment:
            raise ValueError(
                "an address is shown and logged, so it may hold no password, '?' or '#'; give the key apart"
            )
        return str(url)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.protocol == "competition":
            if self.task is None:
                raise ValueError("the competition protocol needs a task; for another kind of server, name its protocol")
            if (self.layout, self.dtype, self.range or "0..1", self.mean, self.std) != _COMPETITION_PIXELS:
                raise ValueError("the competition protocol fixes layout, dtype, range, mean and std; leave them out")
        if self.protocol in ("oip", "tfserving") and self.model is None:
            raise ValueError(f"the {self.protocol} protocol needs the model's name")
        if self.eight_bit and (self.mean or self.std or self.range not in (None, "0..255")):
            raise ValueError(f"dtype {self.dtype} holds 0..255, so it takes no other range, mean or std")
        if self.std and min(self.std) <= 0:
            raise ValueError("std must be above 0")
        if self.class_names and self.classes not in (None, len(self.class_names)):
            raise ValueError(f"classes is {self.classes}, but there are {len(self.class_names)} class_names")
        return self

    @property
    def eight_bit(self) -> bool:
        return self.dtype in ("uint8", "png")

    @property
    def submits(self) -> bool:
        return self.submit and self.protocol == "competition"

    @property
    def class_count(self) -> int | None:
        return len(self.class_names) if self.class_names else self.classes


_COMPETITION_PIXELS = ("nchw", "float32", "0..1", None, None)


class NewTarget(TargetSpec):
    name: Name
    key: Key | None = Field(None, description="Write-only, and encrypted at rest")


class TargetChange(RequestModel):
    """The address cannot change, or a stored key could be sent somewhere else."""

    name: Name | None = None
    key: Key | None = None
    query_every: Duration | None = None
    submit_every: Duration | None = None


class TargetView(ResponseModel):
    id: int
    name: str
    spec: TargetSpec
    has_key: bool
    created_at: datetime
