"""Column types for values that JSON and SQL do not have."""

import io
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import orjson
from pydantic import BaseModel
from sqlalchemy import JSON, Dialect, LargeBinary, Text, TypeDecorator


class Validated(TypeDecorator[Any]):
    """A pydantic model, stored as JSON. Equal values are one object, so replace the value to change it."""

    impl = JSON
    cache_ok = True

    def __init__(self, model: type[BaseModel]) -> None:
        super().__init__()
        self.model = model

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return value.model_dump(mode="json")

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else _shared(self.model, orjson.dumps(value))


class Packed(TypeDecorator[Any]):
    """As `Validated`, as text without the defaults, which is several times quicker."""

    impl = Text
    cache_ok = True

    def __init__(self, model: type[BaseModel]) -> None:
        super().__init__()
        self.model = model

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else value.model_dump_json(exclude_defaults=True)

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else _shared(self.model, value)


class Structured(TypeDecorator[Any]):
    """A msgspec struct as JSON text, for what every answer changes. Replace the value to change it."""

    impl = Text
    cache_ok = True

    def __init__(self, struct: type[msgspec.Struct]) -> None:
        super().__init__()
        self.struct = struct

    def process_bind_param(self, value: Any, dialect: Dialect) -> str:
        return msgspec.json.encode(value, enc_hook=np.generic.item).decode()

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else msgspec.json.decode(value, type=self.struct)


@lru_cache(maxsize=256)
def _shared(model: type[BaseModel], text: str | bytes) -> BaseModel:
    """Settings are read with every request, and checking them again would cost more than the request."""
    return model.model_validate_json(text)


class Floats(TypeDecorator[Any]):
    """A row of float32, because Postgres's JSON has no NaN for a class that went unreported."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes | None:
        return None if value is None else np.asarray(value, "<f4").tobytes()

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else np.frombuffer(value, "<f4")

    def compare_values(self, x: Any, y: Any) -> bool:
        return x is y


def array_bytes(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(array, np.float32))
    return buffer.getvalue()
