"""Column types for values that JSON and SQL do not have."""

import io
from typing import Any

import numpy as np
from pydantic import BaseModel
from sqlalchemy import JSON, Dialect, LargeBinary, TypeDecorator


class Validated(TypeDecorator[Any]):
    """A pydantic model, stored as JSON. Replace the value to change it."""

    impl = JSON
    cache_ok = True

    def __init__(self, model: type[BaseModel]) -> None:
        super().__init__()
        self.model = model

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return value.model_dump(mode="json")

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self.model.model_validate(value)


class Logits(TypeDecorator[Any]):
    """An array in NumPy's format, because Postgres's JSON has no NaN for a class that went unreported."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes | None:
        return None if value is None else array_bytes(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else np.load(io.BytesIO(value))

    def compare_values(self, x: Any, y: Any) -> bool:
        return x is y


def array_bytes(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(array, np.float32))
    return buffer.getvalue()
