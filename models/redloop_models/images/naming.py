"""Names for the files that are made from users' pictures."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath


def file_stems(names: Sequence[str]) -> list[str]:
    """Safe on any file system. They are the pictures' own, numbered only if some would be the same."""
    stems = [re.sub(r"[^\w-]", "_", PurePosixPath(name).stem[:60]) for name in names]
    if len({stem.casefold() for stem in stems}) == len(stems):
        return stems
    return [f"{position:05d}-{stem}" for position, stem in enumerate(stems)]
