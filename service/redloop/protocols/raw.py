"""A picture as the whole body."""

import httpx

from redloop.protocols.picture_files import PictureFileOptions, PictureFileProtocol


class Raw(PictureFileProtocol[PictureFileOptions]):
    """One picture, as the body of the request."""

    name = "raw"
    options = PictureFileOptions

    def carrying(self, spec: PictureFileOptions, file: bytes) -> httpx.Request:
        return httpx.Request(spec.method, spec.url, headers={"Content-Type": f"image/{spec.format}"}, content=file)
