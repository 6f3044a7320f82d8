"""Real images for tests."""

import io
import random

from PIL import Image


def png(side=64, seed=0):
    """Noise, which does not compress: about three bytes a pixel."""
    noise = random.Random(seed).randbytes(3 * side * side)
    Image.frombytes("RGB", (side, side), noise).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
