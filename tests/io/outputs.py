"""Files that carry the marker of wsseg's outputs."""

import numpy as np

from wsseg.io import read_scan, write_scan
from wsseg.io.provenance import OutputKind
from wsseg.io.video import Video


def save_output(stem, image_path, kind=OutputKind.PREDICTION):
    """Write an output of `kind` for the image `image_path`, and return its path."""
    image = read_scan(image_path)
    pixels = np.zeros((*image.shape, 1), np.uint8)
    pixels[:, 5:9, 5:9] = 1
    return write_scan(stem, pixels, image, kind=kind)


def save_video(path):
    """Write a video of two black frames that has no marker, and return `path`."""
    import av

    with av.open(str(path), "w") as file:
        stream = file.add_stream("mpeg4", 25, width=32, height=32)
        for _ in range(2):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")))
        file.mux(stream.encode())
    return path


def save_overlay_video(path, video_path):
    """Write the overlay of the video `video_path` as `predict` does."""
    video = Video(video_path)
    with video.open_overlay_writer(path) as write_frame:
        for frame in video:
            write_frame(frame.pixels[0])
