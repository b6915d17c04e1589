"""Frames as displayed, and overlays with their input's aspect ratio and timestamps."""

from fractions import Fraction

import av
import numpy as np
import pytest

from wsseg.errors import InputError
from wsseg.io.provenance import OutputKind, parse_marker
from wsseg.io.video import Video, read_marker

TIME_BASE = Fraction(1, 1000)
FRAME = np.zeros((32, 48, 3), np.uint8)
FRAME[4:12, 6:22] = 255


def write_video(path, timestamps=(0, 40, 80), last_duration=40, pixels=FRAME, codec="libx264", configure_stream=None):
    """Write `pixels` at each of `timestamps`, in milliseconds. `configure_stream` is called with the stream."""
    durations = dict(zip(timestamps, [*np.diff(timestamps).tolist(), last_duration], strict=True))
    with av.open(str(path), "w") as file:
        file.metadata.update(title="Jane Doe", comment="Jane Doe")
        stream = file.add_stream(codec, 25, width=pixels.shape[1], height=pixels.shape[0])
        stream.metadata["handler_name"] = "Jane Doe"
        stream.cctx.time_base = TIME_BASE
        if configure_stream:
            configure_stream(stream)
        packets = []
        for timestamp in timestamps:
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.time_base = TIME_BASE
            frame.pts = timestamp
            packets += stream.encode(frame)
        for packet in [*packets, *stream.encode()]:
            packet.duration = durations[packet.pts]
            file.mux(packet)
    return path


def write_overlay(path):
    video = Video(path)
    overlay_path = path.with_name("overlay.mp4")
    with video.open_overlay_writer(overlay_path) as write_frame:
        for scan in list(video):  # prediction reads ahead of writing
            write_frame(scan.pixels[0])
    return overlay_path


def read_timing(path):
    """Return the time of each frame, followed by the end time of the last."""
    with av.open(str(path)) as file:
        frames = list(file.decode(video=0))
    return [*(frame.time for frame in frames), frames[-1].time + float(frames[-1].duration * frames[-1].time_base)]


def read_display_aspect_ratio(path):
    with av.open(str(path)) as file:
        stream = file.streams.video[0]
        return float(stream.sample_aspect_ratio or 1) * stream.cctx.width / stream.cctx.height


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_frames_and_overlay_follow_display_matrix(tmp_path, degrees, is_mirrored):
    path = write_video(
        tmp_path / "a.mp4", configure_stream=lambda stream: stream.set_display_rotation(degrees, is_mirrored)
    )
    expected = np.rot90(FRAME, degrees // 90)
    if is_mirrored:
        expected = expected[:, ::-1]
    for video_path in (path, write_overlay(path)):
        assert np.array_equal(next(iter(Video(video_path))).pixels[0] > 127, expected > 127)


@pytest.mark.parametrize(("degrees", "expected"), [(0, 32 / 15), (90, 15 / 32)])
def test_overlay_keeps_aspect_ratio_of_non_square_pixels(tmp_path, degrees, expected):
    def configure_stream(stream):
        stream.cctx.sample_aspect_ratio = Fraction(64, 45)
        stream.set_display_rotation(degrees)

    overlay_path = write_overlay(write_video(tmp_path / "a.mp4", configure_stream=configure_stream))
    assert read_display_aspect_ratio(overlay_path) == pytest.approx(expected)


def test_overlay_keeps_aspect_ratio_of_odd_frame_size(tmp_path):
    path = write_video(tmp_path / "a.mkv", pixels=FRAME[:31], codec="ffv1")
    assert read_display_aspect_ratio(write_overlay(path)) == pytest.approx(48 / 31)


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv"])
@pytest.mark.parametrize("b_frame_count", [0, 2])
def test_overlay_keeps_variable_timestamps_and_long_last_frame(tmp_path, name, b_frame_count):
    def configure_stream(stream):
        stream.cctx.max_b_frames = b_frame_count

    timestamps = [0, 40, 50, 300, 340, 900, 940, 980]
    path = write_video(tmp_path / name, timestamps, last_duration=3000, configure_stream=configure_stream)
    assert read_timing(write_overlay(path)) == pytest.approx(np.divide([*timestamps, 3980], 1000))


def test_overlay_of_transport_stream_starts_at_zero(tmp_path):
    path = write_video(tmp_path / "a.mts", range(90_000, 91_000, 40))
    assert read_timing(write_overlay(path)) == pytest.approx(np.arange(26) * 0.04)


def test_overlay_of_avi_with_reordered_frames_has_constant_frame_rate(tmp_path):
    with av.open(str(tmp_path / "a.avi"), "w") as file:
        stream = file.add_stream("libx264", 25, width=48, height=32)
        for _ in range(10):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(FRAME, "rgb24")))
        file.mux(stream.encode())
    assert read_timing(write_overlay(tmp_path / "a.avi")) == pytest.approx(np.arange(11) * 0.04)


def test_truncated_video_is_refused(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, FRAME.shape, np.uint8)
    path = write_video(tmp_path / "a.mkv", range(0, 4000, 40), pixels=noise, codec="ffv1")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(InputError, match="after frame"):
        list(Video(path))


def test_overlay_has_marker_and_no_input_metadata(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    overlay_path = write_overlay(path)
    assert b"Jane Doe" in path.read_bytes()
    assert b"Jane Doe" not in overlay_path.read_bytes()
    assert parse_marker(read_marker(overlay_path)) == OutputKind.OVERLAY
    assert parse_marker(read_marker(path)) is None
    assert read_marker(tmp_path / "missing.mp4") == ""
