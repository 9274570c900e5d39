"""Test images and audio of any size, made with the standard library alone."""

from __future__ import annotations

import base64
import io
import math
import struct
import wave
import zlib
from pathlib import Path
from typing import Any

RATE = 16000
COLOURS = {"red": (230, 20, 20), "green": (20, 170, 40), "blue": (20, 40, 230)}

# Each key names a file in speech/, spoken by `flite -voice rms`. Small models mishear espeak.
SPEECH = {
    "morning": "Good morning.",
    "weather": "The weather is very nice today.",
}


def png(width: int, height: int, colour: str = "red") -> bytes:
    """A picture of one colour."""

    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    rows = (b"\0" + bytes(COLOURS[colour]) * width) * height
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def wav(seconds: float, rate: int = RATE) -> bytes:
    """A 440 Hz tone. A `rate` other than the model's makes the server resample."""
    samples = [round(9000 * math.sin(2 * math.pi * 440 * n / rate)) for n in range(round(seconds * rate))]
    return _wav(struct.pack(f"<{len(samples)}h", *samples), rate)


def speech(word: str, silence: float = 0) -> bytes:
    """The sentence of `SPEECH` that holds `word`, then `silence` seconds of nothing."""
    with wave.open(str(Path(__file__).parent / "speech" / f"{word}.wav")) as clip:
        return _wav(clip.readframes(clip.getnframes()) + b"\0\0" * round(silence * RATE), RATE)


def image_part(image: bytes) -> dict[str, Any]:
    """A PNG as part of a chat message."""
    return {"type": "image_url", "image_url": {"url": "data:image/png;base64," + base64.b64encode(image).decode()}}


def audio_part(audio: bytes) -> dict[str, Any]:
    """A WAV as part of a chat message."""
    return {"type": "input_audio", "input_audio": {"data": base64.b64encode(audio).decode(), "format": "wav"}}


def _wav(frames: bytes, rate: int) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as clip:
        clip.setnchannels(1)
        clip.setsampwidth(2)
        clip.setframerate(rate)
        clip.writeframes(frames)
    return file.getvalue()
