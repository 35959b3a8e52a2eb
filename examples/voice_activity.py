"""Prints the stretches of speech in a WAV file, by Silero VAD: voice_activity.py silero_vad.onnx speech.wav

The model is src/silero_vad/data/silero_vad.onnx of https://github.com/snakers4/silero-vad.
"""

import argparse
import sys
import wave
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

import fusible

RATE = 16000
CHUNK, HISTORY = 512, 64
# Speech starts above the first probability, and ends after a pause below the second.
STARTS, CONTINUES, PAUSE_SECONDS = 0.5, 0.35, 0.1


def read_wav(path: str) -> NDArray[np.float32]:
    """One channel at the model's rate, from -1 to 1."""
    with wave.open(path) as file:
        width, channels, rate = file.getsampwidth(), file.getnchannels(), file.getframerate()
        data = np.frombuffer(file.readframes(file.getnframes()), np.uint8)
    frames = data[: len(data) - len(data) % (width * channels)].reshape(-1, channels, width)
    # Only 8-bit samples are unsigned. Of wider ones, the two high bytes are enough.
    samples = (frames[..., 0] - 128.0) / 128 if width == 1 else frames[..., -2:].copy().view("<i2")[..., 0] / 32768
    signal = samples.mean(axis=1)
    count = len(signal) * RATE // rate
    if rate != RATE and count > 0:
        signal = np.fft.irfft(np.fft.rfft(signal), count) * count / len(signal)
    return np.asarray(signal, np.float32)


def probabilities(model: str, signal: NDArray[np.float32]) -> Iterator[float]:
    engine = fusible.compile(model, shapes={"input": (1, HISTORY + CHUNK), "state": (2, 1, 128)})
    stream = engine.context(state={"stateN": "state"})
    padded = np.pad(signal, (HISTORY, -len(signal) % CHUNK))
    for start in range(0, len(signal), CHUNK):
        chunk = padded[None, start : start + HISTORY + CHUNK]
        yield stream.run({"input": chunk, "sr": np.int64(RATE)})["output"].item()


def stretches(chunks: Iterable[float]) -> Iterator[tuple[float, float]]:
    """The start and end of each, in seconds."""
    start, end = None, 0.0
    for number, probability in enumerate(chunks):
        now = number * CHUNK / RATE
        if probability >= (STARTS if start is None else CONTINUES):
            start, end = now if start is None else start, now + CHUNK / RATE
        elif start is not None and now - end >= PAUSE_SECONDS:
            yield start, end
            start = None
    if start is not None:
        yield start, end


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("wav", help="integer PCM at any rate")
    arguments = parser.parse_args()
    try:
        for start, end in stretches(probabilities(arguments.model, read_wav(arguments.wav))):
            print(f"{start:8.2f} s to {end:8.2f} s")
    except (wave.Error, EOFError) as error:
        sys.exit(f"{arguments.wav} is not a WAV file of integer PCM: {str(error) or 'it ends early'}")
    except (OSError, fusible.Error) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
