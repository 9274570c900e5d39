import struct
import zlib
from types import SimpleNamespace


class ImageMediaIO:
    def load_bytes(self, png):
        """Reads 8-bit RGB with no filters."""
        width, height = struct.unpack_from(">II", png, 16)
        rows = zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :])

        def getpixel(at):
            return struct.unpack_from("3B", rows, at[1] * (3 * width + 1) + 1 + 3 * at[0])

        return SimpleNamespace(size=(width, height), getpixel=getpixel)
