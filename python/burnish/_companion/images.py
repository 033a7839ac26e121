"""Loads a sample's images in any form, and converts them to what a processor takes."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from burnish._errors import InputError, reason

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff")
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
IMAGE_FOLDERS = ("", "images", "Images")  # The subfolders that a table's paths may be relative to.
# A small file can hold a huge image, and a sample can name one image many times.
MAX_PIXELS = 178_956_970  # Pillow's default limit, which a script may have changed.
MAX_SAMPLE_PIXELS = 1_000_000_000
MAX_SAMPLE_IMAGES = 1024


def looks_like_image(value: Any) -> bool:
    """Whether a value looks like an image, or like a list of images."""
    value = value[0] if isinstance(value, list) and value else value
    if isinstance(value, Mapping):
        return value.keys() == {"bytes", "path"}
    if isinstance(value, str):
        return value.startswith("data:image/") or (
            value.lower().endswith(IMAGE_SUFFIXES) and not value.startswith(("http:", "https:"))
        )
    return hasattr(value, "getexif")


def check_sizes(values: Sequence[Any], folder: Path | None, place: str) -> None:
    """Checks a sample's images against the limits, from their headers and before decoding."""
    if len(values) > MAX_SAMPLE_IMAGES:
        raise InputError(
            f"{place} has {len(values):,} images; the limit is {MAX_SAMPLE_IMAGES:,}. Split it."
        )
    pixels = 0
    for value in values:
        with undecoded(value, folder, place) as image:
            pixels += image.width * image.height
        if pixels > MAX_SAMPLE_PIXELS:
            raise InputError(
                f"{place}: its images exceed the limit of {MAX_SAMPLE_PIXELS:,} pixels together. "
                "Scale them down."
            )


def open_image(value: Any, folder: Path | None, place: str) -> Any:
    """Decodes an image, applies its EXIF orientation and converts it to RGB."""
    from PIL import ImageOps

    with undecoded(value, folder, place) as image:
        return in_rgb(ImageOps.exif_transpose(image))


@contextmanager
def undecoded(value: Any, folder: Path | None, place: str) -> Iterator[Any]:
    """Opens a path, data URL, bytes, array or PIL image. Any failure raises InputError."""
    from PIL import Image, UnidentifiedImageError

    if isinstance(value, Mapping):  # `datasets` and chat API logs store an image as a mapping.
        value = value.get("bytes") or value.get("path") or value.get("url")
    name = "its image"
    files = ExitStack()
    try:
        if isinstance(value, str) and value.startswith(("http://", "https://")):
            raise ValueError("it is a web address. Download it, and give the file's path")
        if isinstance(value, str) and value.startswith("data:"):
            value = base64.b64decode(value.partition(",")[2])
        if isinstance(value, str | Path):
            relative = str(value).removeprefix("file://").replace("\\", "/")
            roots = [folder / each for each in IMAGE_FOLDERS] if folder else [Path()]
            paths = [root / relative for root in roots]
            path = next(filter(Path.is_file, paths), paths[0])
            name = str(path)
            if not path.is_file():
                raise ValueError("there is no such file")
            value = files.enter_context(Image.open(path, formats=FORMATS))
        elif isinstance(value, bytes):
            value = Image.open(io.BytesIO(value), formats=FORMATS)
        # `datasets` formats an image for torch with channels first.
        elif hasattr(value, "permute"):
            value = Image.fromarray(value.permute(1, 2, 0).squeeze(2).numpy())
        elif hasattr(value, "__array_interface__") and not isinstance(value, Image.Image):
            value = Image.fromarray(value)
        elif not isinstance(value, Image.Image):
            raise ValueError(f"it is a {type(value).__name__}")
        if value.width * value.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield value
    except Image.DecompressionBombError as error:
        limit = min(MAX_PIXELS, 2 * (Image.MAX_IMAGE_PIXELS or MAX_PIXELS))
        raise InputError(
            f"{place}: {name} has more than the limit of {limit:,} pixels. Scale it down."
        ) from error
    except UnidentifiedImageError as error:
        raise InputError(f"{place}: {name} is damaged, or is not {', '.join(FORMATS)}.") from error
    except Exception as error:  # Pillow's decoders raise many exception types.
        raise InputError(f"{place}: {name} cannot be read: {reason(error)}.") from error
    finally:
        files.close()


def in_rgb(image: Any) -> Any:
    from PIL import Image

    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit samples have no fixed range. Save it with 8 or 16 bits")
    if image.mode.startswith("I;16"):  # Converting would clip it to white.
        image = image.convert("I").point(lambda level: level / 257)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
