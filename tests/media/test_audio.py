import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

from jaxmt.media import audio
from jaxmt.runtime.errors import InputError
from jaxmt.text.tokenizers.arrays import AudioReader

READER = AudioReader(8, 8000, 20)


def chirp(rate):
    times = np.arange(rate // 2) / rate
    return 0.4 * np.sin(2 * np.pi * (300 + 2500 * times) * times) * np.sin(2 * np.pi * times)


def test_log_mel_frames_follow_their_definition():
    samples = np.random.default_rng(0).normal(size=500)
    mels = np.linspace(0, 2595 * np.log10(1 + 4000 / 700), 8)
    corners, n = 700 * (10 ** (mels / 2595) - 1), np.arange(200)
    power = np.zeros((7, 6))
    for frame, k in np.ndindex(7, 129):
        part = np.append(samples, np.zeros(200))[80 * frame + n] * np.sin(np.pi * n / 199) ** 2
        energy, f = abs(part @ np.exp(-2j * np.pi * k * n / 256)) ** 2, k * 8000 / 256
        for band in range(6):
            low, middle, high = corners[band : band + 3]
            rising, falling = (f - low) / (middle - low), (high - f) / (high - middle)
            power[frame, band] += energy * max(0, min(rising, falling))
    logs = np.log(power + 1e-6 * power.max())
    logs -= logs.mean(axis=0)
    assert_allclose(audio.log_mel(samples, 8000, 6), logs / logs.std(), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "rate", "gains", "subtype"),
    [
        ("stereo.wav", 44_100, [1, 0.2], "PCM_16"),
        ("one side.WAV", 48_000, [0, 1], "PCM_24"),
        ("quiet.wav", 11_025, [0.001], "FLOAT"),
        ("ü.flac", 16_000, [1], "PCM_16"),
    ],
)
def test_rate_channels_and_loudness_hardly_change_the_frames(tmp_path, name, rate, gains, subtype):
    soundfile.write(tmp_path / "plain.wav", chirp(8000), 8000)
    soundfile.write(tmp_path / name, np.outer(chirp(rate), gains), rate, subtype)
    plain, other = (READER.grid(str(tmp_path / x)) for x in ("plain.wav", name))
    assert plain.shape == (1, 56, 20)
    assert_allclose(other, plain, atol=0.05)


def test_a_telephones_wav_is_read_and_a_headerless_file_is_named(tmp_path):
    soundfile.write(tmp_path / "call.wav", chirp(8000), 8000, "GSM610")
    heard = audio.read(str(tmp_path / "call.wav"), 8000)[:4000]
    assert np.corrcoef(heard, chirp(8000))[0, 1] > 0.9
    (tmp_path / "call.raw").write_bytes(bytes(99))
    with pytest.raises(InputError, match="call.raw as audio: it has no header"):
        audio.read(str(tmp_path / "call.raw"), 8000)


def test_a_flac_file_without_its_length_is_named(tmp_path):
    soundfile.write(path := tmp_path / "piped.flac", chirp(8000), 8000)
    content = path.read_bytes()
    path.write_bytes(content[:22] + bytes(4) + content[26:])
    with pytest.raises(InputError, match="piped.flac as audio: its header gives no length"):
        audio.read(str(path), 8000)


def test_silence_and_a_single_sample_have_finite_frames(tmp_path):
    for samples in np.zeros(900), np.ones(1) / 2:
        soundfile.write(tmp_path / "x.wav", samples, 8000)
        assert np.isfinite(READER.grid(str(tmp_path / "x.wav"))).all()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "there is no file"),
        (lambda path: path.write_text("words"), "cannot read"),
        (lambda path: soundfile.write(path, np.zeros(0), 8000), "no sound"),
        (lambda path: soundfile.write(path, [0, np.nan], 8000, "FLOAT"), "no sound"),
        (lambda path: soundfile.write(path, np.zeros(90_000), 1000), "90.0 s; the limit is 80 s"),
    ],
)
def test_a_recording_that_cannot_be_used_is_named(tmp_path, write, message):
    write(tmp_path / "bad.wav")
    with pytest.raises(InputError, match=message) as caught:
        READER.array(str(tmp_path / "bad.wav"))
    assert "bad.wav" in str(caught.value)
