"""What every protocol has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar, get_args

import httpx
from pydantic import Field, model_validator

from redloop.schemas.fields import PLAIN_TEXT, Address, Name, RequestModel
from redloop_models.core import imagenet
from redloop_models.core.outputs import MAX_CLASSES, Output, OutputSpace, Reading
from redloop_models.core.pictures import Medium, Picture
from redloop_models.core.target_types import TARGET_TYPES, ParsedType, ReadingOptions

if TYPE_CHECKING:
    OutputName = str
else:
    _PARSED = [name for name, each in TARGET_TYPES.items() if isinstance(each, ParsedType)]
    OutputName = Literal[*get_args(Output), "percentages", *_PARSED]

PATH_PART = r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$"
PathPart = Annotated[str, Field(max_length=200, pattern=PATH_PART)]


class CommonOptions(RequestModel, ReadingOptions):
    url: Address = Field(
        examples=["http://127.0.0.1:8900"],
        description="The address",
    )
    protocol: str = "competition"
    batch_size: int = Field(100, ge=1, le=10_000, description="The most images in one round, and so in one request")
    output_name: Annotated[str, Field(min_length=1, max_length=1000, pattern=PLAIN_TEXT)] | None = Field(
        None,
        description="The output tensor, or the answer's path, dotted or in JMESPath, where it is not found without",
    )
    output: OutputName | None = Field(None, description="What the answers are. Default: told from the first reply")
    classes: int | None = Field(None, ge=2, le=MAX_CLASSES, description="How many, for replies that do not show all")
    class_names: list[Name] | None = Field(
        None, min_length=2, max_length=MAX_CLASSES, description="In the order of the scores, if replies name no class"
    )
    reading: Reading | None = Field(
        None, description="How replies are read. The first one settles it", json_schema_extra={"readOnly": True}
    )

    @model_validator(mode="after")
    def _as_many_names_as_classes(self) -> Self:
        if self.class_names and self.classes not in (None, len(self.class_names)):
            raise ValueError(f"classes is {self.classes}, but there are {len(self.class_names)} class_names")
        if self.output in TARGET_TYPES:
            _ = self.declared_space  # a type may need classes
        return self

    @property
    def base_url(self) -> str:
        return self.url.rstrip("/")

    @property
    def declared_space(self) -> OutputSpace | None:
        """What the settings say of the answers. Its kind is a guess until a reply has come."""
        kind = TARGET_TYPES.get(self.output or "")
        return kind.first_space(self.declared_classes) if isinstance(kind, ParsedType) else self.declared_classes

    @property
    def declared_classes(self) -> OutputSpace | None:
        names = tuple(self.class_names or ())
        if not (count := len(names) or self.classes):
            return None
        kinds: dict[str | None, Output] = {each: each for each in get_args(Output)} | {"percentages": "probabilities"}
        kind = kinds.get(self.output, "logits")
        return OutputSpace(kind=kind, classes=count, names=names, aliases=_aliases(names))


@lru_cache(maxsize=16)
def _aliases(names: tuple[str, ...]) -> tuple[tuple[str, int], ...]:
    return tuple(imagenet.aliases(names))


class InputName(CommonOptions):
    input_name: Name | None = Field(
        None, description="The input tensor, the upload's field, or for json the dotted path of the images"
    )


Options = TypeVar("Options", bound=CommonOptions)

Fetch = Callable[[str], Any]
"""Gets the JSON at an address. None if the server has nothing there."""


class Protocol(ABC, Generic[Options]):
    """Turns pictures into a request, and a reply into one row for each. Its docstring is shown in forms."""

    name: ClassVar[str]
    options: ClassVar[type[CommonOptions]]
    auth_header: ClassVar[str] = "Authorization: Bearer"
    discovers: ClassVar[bool] = False  # the server describes itself
    holds_polls: ClassVar[bool] = False  # the server answers a poll only when the job has ended

    @classmethod
    def settings(cls) -> set[str]:
        """Those that not every protocol has."""
        return cls.options.model_fields.keys() - CommonOptions.model_fields.keys()

    @abstractmethod
    def encode(self, spec: Options, pictures: Sequence[Picture], ids: Sequence[int]) -> httpx.Request: ...

    @abstractmethod
    def decode(self, spec: Options, document: Any, ids: Sequence[int]) -> list[Any]:
        """One row for each id, in their order; None where the reply has none. Raises BadReply."""

    @abstractmethod
    def medium(self, spec: Options) -> Medium:
        """What a picture passes through on its way."""

    def check(self, spec: Options) -> None:
        """Raises ValueError if the settings do not fit together."""
        return

    def per_request(self, spec: Options) -> int:
        return spec.batch_size

    def upload_request(self, spec: Options, request: httpx.Request) -> httpx.Request | None:
        """What must be sent in place of an encoded request, for a server that takes the picture on its own first."""
        return None

    def call_request(self, spec: Options, uploaded: bytes) -> httpx.Request:
        """The request that follows from the reply to that upload. Raises BadReply."""
        raise NotImplementedError

    def job_address(self, spec: Options) -> str | None:
        """Where its jobs are polled for, if the protocol fixes that."""
        return None

    def discover(self, spec: Options, fetch: Fetch) -> dict[str, Any]:
        """Settings that the server can tell. Raises ValueError if the user's do not fit them."""
        return {}

    def check_shape(self, spec: Options, shape: Sequence[int]) -> None:
        """Raises ValueError if the target is known not to take C x H x W pictures of this shape."""
        return
