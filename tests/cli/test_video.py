"""`wsseg predict` on videos."""

import av
import numpy as np
import pytest
from PIL import Image

from tests.file_system import limit_file_size, read_files
from tests.generate import make_scene, save_image

FRAME_RATE = 10


def write_lossless_video(path, frames):
    height, width = frames[0].shape
    with av.open(str(path), "w") as container:
        container.metadata["title"] = "caf\udce9"  # Latin-1, as some recorders write it
        stream = container.add_stream("ffv1", FRAME_RATE, width=width, height=height, pix_fmt="bgr0")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.dstack([frame] * 3), "rgb24")))
        container.mux(stream.encode())


def test_predict_writes_frame_masks_and_overlay_video(tmp_path, trained_run, run_wsseg):
    frames = [make_scene(seed, (41, 61))[0] for seed in range(6)]
    for index, frame in enumerate(frames):
        save_image(tmp_path / f"in/stills/{index}.png", frame)
    write_lossless_video(tmp_path / "in/case: é.MKV", frames)
    (tmp_path / "in/broken.mp4").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nstills/0.png\n")
    assert "broken.mp4 cannot be read" in run_wsseg("predict", trained_run, "in", "--out", "out", fails=True)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["case: é", "case: é_overlay.mp4", "stills"]

    frame_masks = [np.asarray(Image.open(f"out/case: é/{index:06}.png")) for index in range(len(frames))]
    for index, frame_mask in enumerate(frame_masks):
        assert (frame_mask == np.asarray(Image.open(f"out/stills/{index}.png"))).mean() > 0.999

    with av.open(str(tmp_path / "out/case: é_overlay.mp4")) as container:
        assert container.streams.video[0].average_rate == FRAME_RATE
        overlay_frames = [frame.to_ndarray(format="rgb24")[:41, :61].astype(int) for frame in container.decode()]
    assert len(overlay_frames) == len(frames)
    chroma = np.ptp(overlay_frames[-1], axis=2)
    is_foreground = frame_masks[-1] > 0
    assert chroma[is_foreground].mean() > 5 * chroma[~is_foreground].mean()
    run_wsseg("predict", trained_run, "in/case: é.MKV", "--out", "out")  # identical content is no conflict


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_predict_reports_truncated_video(tmp_path, trained_run, run_wsseg, name):
    path = tmp_path / name
    write_lossless_video(path, [make_scene(seed)[0] for seed in range(40)])
    run_wsseg("predict", trained_run, path, "--out", "complete")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    assert "after frame" in run_wsseg("predict", trained_run, path, "--out", "truncated", fails=True)


def test_overwrite_deletes_stale_frames_and_rows(tmp_path, trained_run, run_wsseg):
    command = ("predict", trained_run, "a.mkv", "--out", "out")
    write_lossless_video("a.mkv", [make_scene(seed)[0] for seed in range(5)])
    run_wsseg(*command, "--uncertainty")
    save_image(tmp_path / "out/a/000007.png", make_scene()[0])
    write_lossless_video("a.mkv", [make_scene(seed)[0] for seed in (8, 9)])
    assert "pass --overwrite" in run_wsseg(*command, fails=True)
    run_wsseg(*command, "--overwrite")
    assert sorted(read_files("out")) == ["a/000000.png", "a/000001.png", "a/000007.png", "a_overlay.mp4"]


def test_predict_never_replaces_other_video(tmp_path, trained_run, run_wsseg):
    write_lossless_video("a.mkv", [make_scene()[0]])
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a_overlay.mp4").write_bytes(b"a recording")
    assert "a_overlay.mp4 exists" in run_wsseg(
        "predict", trained_run, "a.mkv", "--out", "out", "--overwrite", fails=True
    )
    assert read_files("out") == {"a_overlay.mp4": b"a recording"}


def test_full_disk_leaves_no_partial_overlay(trained_run, run_wsseg):
    write_lossless_video("a.mkv", [make_scene(seed)[0] for seed in range(8)])
    with limit_file_size(1000):
        assert "a_overlay.mp4 cannot be written" in run_wsseg(
            "predict", trained_run, "a.mkv", "--out", "out", fails=True
        )
    assert all(name.endswith(".png") for name in read_files("out"))
