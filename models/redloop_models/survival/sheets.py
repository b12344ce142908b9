"""Pages to print: a grid of pictures with a marker at every corner, and a record of what each picture is."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Literal, Self

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor, from_numpy
from torchvision.transforms.functional import to_pil_image

from redloop_models.images import decode_picture, open_collection

# These are part of the format: printed pages are read by them. Lengths are in dots, at 300 an inch.
MARKERS = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_1000)
ROWS, COLUMNS = 3, 4
CELL, GUTTER, MARKER = 560, 168, 112
CELLS_A_PAGE, MARKERS_A_PAGE = ROWS * COLUMNS, (ROWS + 1) * (COLUMNS + 1)
MAX_CELLS = CELLS_A_PAGE * (1000 // MARKERS_A_PAGE)
_RECORD = "sheets.json"
_MAX_RECORD_BYTES = 2**22


@dataclass(frozen=True)
class Cell:
    name: str
    position: int
    label: int
    method: str
    epsilon: int
    rank: int  # before printing
    pixels: Tensor  # C x H x W uint8

    @property
    def caption(self) -> str:
        return f"{self.method} {self.epsilon}" if self.epsilon else self.method


class _Entry(BaseModel):
    name: str
    position: int
    label: int = Field(ge=0)
    method: str
    epsilon: int
    rank: int = Field(ge=0)


class _Record(BaseModel):
    format: Literal[1] = 1
    model: str
    shape: tuple[Literal[1, 3], Annotated[int, Field(ge=1, le=8192)], Annotated[int, Field(ge=1, le=8192)]]
    cells: list[_Entry] = Field(min_length=1, max_length=MAX_CELLS)


@dataclass(frozen=True)
class Sheets:
    model: str
    cells: list[Cell]

    @classmethod
    def read(cls, path: Path) -> Self:
        """From a survival run's output or its `sheets`, as a folder or a zip. Pixels are cut from the pages."""
        with open_collection(path) as found:
            files = {name.rpartition("/")[2]: opener for name, opener in found.items()}
            try:
                with files[_RECORD]() as file:
                    record = _Record.model_validate_json(file.read(_MAX_RECORD_BYTES))
                cells, (channels, height, width) = [], record.shape
                for index, entry in enumerate(record.cells):
                    if index % CELLS_A_PAGE == 0:
                        name = _page_name(index // CELLS_A_PAGE)
                        page = to_pil_image(from_numpy(decode_picture(name, files[name], channels=channels).copy()))
                    cut = page.crop(cell_box(index, height, width)).resize((width, height), Image.Resampling.NEAREST)
                    pixels = from_numpy(np.atleast_3d(np.array(cut))).permute(2, 0, 1)
                    cells.append(Cell(**dict(entry), pixels=pixels))
            except KeyError as error:
                raise ValueError(f"{path.name} has no {error.args[0]}; give what `redloop survival` wrote") from None
            except ValidationError:
                raise ValueError(f"{_RECORD} is damaged, or from a newer redloop") from None
        return cls(record.model, cells)


def cell_box(index: int, height: int, width: int) -> tuple[int, int, int, int]:
    """Left, top, right and bottom on its page."""
    row, column = divmod(index % CELLS_A_PAGE, COLUMNS)
    across, down = (max(round(side * CELL / max(height, width)), 1) for side in (width, height))
    left, top = (GUTTER + at * (CELL + GUTTER) + (CELL - side) // 2 for at, side in ((column, across), (row, down)))
    return left, top, left + across, top + down


def markers_around(index: int) -> list[int]:
    page, place = divmod(index, CELLS_A_PAGE)
    row, column = divmod(place, COLUMNS)
    corners = product((row, row + 1), (column, column + 1))
    return [page * MARKERS_A_PAGE + down * (COLUMNS + 1) + across for down, across in corners]


def marker_origin(marker: int) -> tuple[int, int]:
    row, column = divmod(marker % MARKERS_A_PAGE, COLUMNS + 1)
    inset = (GUTTER - MARKER) // 2
    return column * (CELL + GUTTER) + inset, row * (CELL + GUTTER) + inset


def write_sheets(folder: Path, model: str, cells: Sequence[Cell]) -> list[str]:
    """The pages' names. They are PNG, since compression would change the examples."""
    for stale in [folder / _RECORD, *folder.glob("sheet-[0-9][0-9].png")]:
        stale.unlink(missing_ok=True)
    if not cells:
        return []
    folder.mkdir(parents=True, exist_ok=True)
    names = [_page_name(page) for page in range(-(-len(cells) // CELLS_A_PAGE))]
    for page, name in enumerate(names):
        _page(cells, page * CELLS_A_PAGE).save(folder / name, dpi=(300, 300), compress_level=3)
    entries = [_Entry.model_validate(cell, from_attributes=True) for cell in cells]
    record = _Record(model=model, shape=cells[0].pixels.shape, cells=entries)
    (folder / _RECORD).write_text(json.dumps(record.model_dump(), indent=1) + "\n")
    return [f"{folder.name}/{name}" for name in names]


def strip(cells: Sequence[Cell], side: int = 224) -> Image.Image:
    """Pictures in a row, each captioned with whether the classifier is right about it."""
    height, width = (max(round(each * side / max(cells[0].pixels.shape[1:])), 1) for each in cells[0].pixels.shape[1:])
    canvas = Image.new("RGB", (len(cells) * (side + 8) - 8, height + 24), "white")
    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(14)
    for index, cell in enumerate(cells):
        canvas.paste(_enlarged(cell, width, height), (index * (side + 8), 0))
        verdict = "wrong" if cell.rank else "right"
        pen.text((index * (side + 8) + 4, height + 3), f"{cell.caption}: {verdict}", fill="black", font=font)
    return canvas


def _page(cells: Sequence[Cell], first: int) -> Image.Image:
    page = Image.new("RGB", (COLUMNS * (CELL + GUTTER) + GUTTER, ROWS * (CELL + GUTTER) + GUTTER), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(30)
    pen.text((GUTTER, MARKER // 2), f"redloop, sheet {first // CELLS_A_PAGE + 1}", fill="black", font=font)
    for index, cell in enumerate(cells[first : first + CELLS_A_PAGE], first):
        left, top, right, bottom = cell_box(index, *cell.pixels.shape[1:])
        page.paste(_enlarged(cell, right - left, bottom - top), (left, top))
        pen.text(((left + right) // 2, bottom + 50), f"{cell.position}: {cell.caption}", "black", font, anchor="mm")
        for marker in markers_around(index):
            page.paste(Image.fromarray(MARKERS.generateImageMarker(marker, MARKER)), marker_origin(marker))
    return page


def _enlarged(cell: Cell, width: int, height: int) -> Image.Image:
    return to_pil_image(cell.pixels).resize((width, height), Image.Resampling.NEAREST)


def _page_name(page: int) -> str:
    return f"sheet-{page + 1:02d}.png"
