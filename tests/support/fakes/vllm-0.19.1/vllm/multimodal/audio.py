import io
import wave


class AudioMediaIO:
    def load_bytes(self, wav):
        with wave.open(io.BytesIO(wav)) as clip:
            return memoryview(clip.readframes(clip.getnframes())).cast("h"), clip.getframerate()


class AudioResampler:
    def __init__(self, target_sr):
        self.target_sr = target_sr

    def resample(self, samples, *, orig_sr):
        return [samples[n * orig_sr // self.target_sr] for n in range(len(samples) * self.target_sr // orig_sr)]
