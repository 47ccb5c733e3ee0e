"""Scale the images among a cell's results down, so that all fit their room."""

import base64
import contextlib
import io

from _cell_report import IMAGES, Forms, size
from PIL import Image

PNG, JPEG = IMAGES
# Below this many pixels, an image would show too little to be worth its bytes.
MIN_PIXELS = 200 * 150


def shrink(results: list[Forms], room: int) -> None:
    """Share out evenly what the other results leave. An image that needs less than its share stays as it is."""
    images = sorted((forms for forms in results if forms.keys() & IMAGES), key=size)
    for needed in (size(forms) for forms in results if not forms.keys() & IMAGES):
        room -= needed if needed <= room else 0
    for done, forms in enumerate(images):
        share = room // (len(images) - done)
        if size(forms) > share:
            kind = PNG if PNG in forms else JPEG
            if kind == PNG:
                forms.pop(JPEG, None)  # The same picture.
            with contextlib.suppress(Exception):  # What does not decode is left out, and named.
                forms[kind] = scaled(forms[kind], kind, share - size({**forms, kind: ""}))
        room -= min(size(forms), share)


def scaled(data: str, kind: str, limit: int) -> str:
    """Give an image in at most that many bytes of base64, or else as small as it may be."""
    if len(data) <= limit:
        return data
    original = Image.open(io.BytesIO(base64.b64decode(data))).convert("RGBA" if kind == PNG else "RGB")
    smallest = min(1.0, (MIN_PIXELS / original.width / original.height) ** 0.5)
    # Fewer colours alone make a plot several times smaller.
    scale = min(1.0, (8 * max(limit, 0) / len(data)) ** 0.5)
    while True:
        scale = max(scale, smallest)
        image = original.resize([max(1, round(side * scale)) for side in original.size], Image.LANCZOS)
        file = io.BytesIO()
        (image.quantize() if kind == PNG else image).save(file, kind.partition("/")[2])
        smaller = base64.b64encode(file.getvalue()).decode()
        if len(smaller) <= limit or scale == smallest:
            return min(smaller, data, key=len)
        scale *= 0.95 * (max(limit, 0) / len(smaller)) ** 0.5
