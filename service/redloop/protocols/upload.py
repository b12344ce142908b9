"""A picture as a file in a multipart form."""

import httpx
from pydantic import Field

from redloop.protocols.picture_files import PictureFileOptions, PictureFileProtocol
from redloop.protocols.protocol import InputName
from redloop.schemas.pairs import FIELDS, FormFields


class UploadOptions(PictureFileOptions, InputName):
    form: FormFields = Field(
        [],
        repr=False,
        description="Further fields of the upload, each as name=value",
        json_schema_extra={"x-flag": "form"},
    )


class Upload(PictureFileProtocol[UploadOptions]):
    """One picture, as a file in a multipart form."""

    name = "upload"
    options = UploadOptions

    def carrying(self, spec: UploadOptions, file: bytes) -> httpx.Request:
        fields: dict[str, list[str]] = {}
        for name, value in FIELDS.split(spec.form):
            fields.setdefault(name, []).append(value)
        part = ("image.jpg" if spec.format == "jpeg" else "image.png", file, f"image/{spec.format}")
        return httpx.Request(spec.method, spec.url, data=fields, files={spec.input_name or "file": part})
