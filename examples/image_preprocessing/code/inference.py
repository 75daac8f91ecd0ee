"""Crop a photo's centre and scale it for a model that takes [batch, height, width, 3] in 0..1."""

import os
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from sagemaker_tfs import Context, RequestError

SIDE = int(os.environ.get("IMAGE_SIDE", "224"))


def input_handler(data: BinaryIO, context: Context) -> np.ndarray:
    try:
        image = ImageOps.exif_transpose(Image.open(data, formats=("JPEG", "PNG"))).convert("RGB")
    except OSError:
        raise RequestError(f"expected a JPEG or PNG, got {context.request_content_type}") from None
    pixels = np.asarray(ImageOps.fit(image, (SIDE, SIDE)), np.float32) / 255
    return pixels[np.newaxis]  # an array travels to the model in binary
