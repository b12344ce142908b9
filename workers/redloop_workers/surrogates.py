"""From a surrogate's row to its network."""

from functools import lru_cache

from redloop.errors import BadInput
from redloop.store import Store, find, tables
from redloop_models.surrogates import Surrogate, load_native, load_timm


@lru_cache(maxsize=16)
def load_surrogate(store: Store, surrogate_id: int) -> Surrogate:
    """Kept warm between jobs."""
    with store.read() as session:
        row = find(session, tables.Surrogate, surrogate_id)
    try:
        if row.weights_blob is not None:
            return load_native(store.blobs.get(row.weights_blob))
        return load_timm(str(row.timm_name))
    except ValueError as error:
        raise BadInput(f"{row.name}: {error}") from error
