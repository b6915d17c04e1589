"""Reading and writing videos one frame at a time."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from wsseg.errors import InputError
from wsseg.io.provenance import OutputKind, format_marker
from wsseg.io.scan import MAX_PIXELS, Scan, validate_size

# Without these, FFmpeg would open a playlist that has a video's suffix, and fetch any URL in it.
LOCAL_FILE_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf", "protocol_whitelist": "file"}
OFFSET_TIMESTAMP_FORMATS = ("mpeg", "mpegts", "avi")  # their first timestamp is arbitrary, and players subtract it
MARKER_KEY = "comment"
DEFAULT_FRAME_RATE = 25
# A video is truncated if its last frame ends before the end in its header by more than the sum of these.
TOLERANCE_SECONDS = 1.0
TOLERANCE_FRAMES = 2


class Video:
    """An iterable of a file's frames as 2D scans (1, H, W, 3), 8-bit RGB, rotated and mirrored as they are displayed.

    Non-square pixels are not resampled. For a damaged or truncated file, iteration raises `InputError` after the
    readable frames.

    Attributes:
        frame_rate: the mean, in frames per second. Iteration sets it and the following attributes.
        time_base: the unit of the timestamps, in seconds.
        pixel_aspect_ratio: the displayed width of a pixel of the scans, divided by its height.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._frame_intervals: deque[range] = deque()  # in `time_base`, of the frames that have no overlay yet

    def __iter__(self) -> Iterator[Scan]:
        frame_count = 0
        try:
            with _open_video(self.path) as file:
                for stream in file.streams.video[:1]:
                    for pixels in self._decode_frames(file, stream):
                        frame_count += 1
                        yield Scan(self.path.with_suffix(".png"), pixels[None], is_2d=True)
        except av.FFmpegError as error:
            reason = f"after frame {frame_count} ({error.strerror})" if frame_count else f"({error.strerror})"
            raise InputError(f"{self.path} cannot be read {reason}. Copy or export it again.") from error
        if not frame_count:
            raise InputError(f"{self.path} has no frames. Copy or export it again.")

    @contextmanager
    def open_overlay_writer(self, path: Path) -> Iterator[Callable[[np.ndarray], None]]:
        """Yield a function that appends an 8-bit RGB frame (H, W, 3) to an H.264 file.

        Call it once for each iterated frame, in order: the appended frame gets that frame's timestamp and duration.
        """
        timestamp_to_duration: dict[int, int] = {}
        with av.open(f"file:{path.absolute()}", "w", format="mp4") as file:

            def write_packets(packets: list[Any]) -> None:
                for packet in packets:
                    packet.duration = timestamp_to_duration.pop(packet.pts)  # the encoder drops a frame's duration
                    file.mux(packet)

            def write_frame(rgb_image: np.ndarray) -> None:
                if not file.streams:
                    file.metadata[MARKER_KEY] = format_marker(OutputKind.OVERLAY, rgb_image[None])
                    self._add_overlay_stream(file, *rgb_image.shape[:2])
                interval = self._frame_intervals.popleft()
                frame = av.VideoFrame.from_ndarray(rgb_image, "rgb24")
                frame.time_base = self.time_base
                frame.pts = interval.start
                timestamp_to_duration[interval.start] = len(interval)
                write_packets(file.streams.video[0].encode(frame))

            try:
                yield write_frame
            finally:
                for stream in file.streams.video:
                    write_packets(stream.encode())

    def _decode_frames(self, file: Any, stream: Any) -> Iterator[np.ndarray]:
        """Yield each frame (H, W, 3) and record its interval. Then raise `InputError` if the file is truncated."""
        validate_size(self.path, (stream.cctx.width, stream.cctx.height), MAX_PIXELS)
        self.frame_rate = _convert_to_fraction(stream.average_rate or stream.guessed_rate or DEFAULT_FRAME_RATE)
        self.time_base = _convert_to_fraction(stream.time_base)
        self.pixel_aspect_ratio = _convert_to_fraction(stream.sample_aspect_ratio or 1)
        self._frame_intervals.clear()
        default_duration = max(1, round(1 / (self.frame_rate * self.time_base)))

        origin = 0
        interval = range(-1, 0)
        frame_count = 0
        for frame in file.decode(stream):
            # AVI stores only decoding timestamps, from which FFmpeg guesses wrong ones for reordered frames.
            timestamp = frame.dts if file.format.name == "avi" else frame.best_effort_timestamp
            if not frame_count:
                if file.format.name in OFFSET_TIMESTAMP_FORMATS:
                    origin = timestamp or 0
                is_transposed, flip_axes = _read_display_transform(frame)
                if is_transposed:
                    self.pixel_aspect_ratio = 1 / self.pixel_aspect_ratio
            frame_count += 1
            # MP4 requires increasing timestamps, and other containers may omit or repeat them.
            is_increasing = timestamp is not None and timestamp - origin > interval.start
            start = timestamp - origin if is_increasing else interval.stop
            interval = range(start, start + (frame.duration or default_duration))
            self._frame_intervals.append(interval)
            pixels = frame.to_ndarray(format="rgb24")
            yield np.flip(pixels.swapaxes(0, 1) if is_transposed else pixels, flip_axes)

        missing_seconds = _get_end_seconds(file, stream) - float((origin + interval.stop) * self.time_base)
        has_missing_frames = frame_count not in (0, stream.frames)
        if has_missing_frames and missing_seconds > TOLERANCE_SECONDS + TOLERANCE_FRAMES / self.frame_rate:
            raise InputError(
                f"{self.path} ends after frame {frame_count}, {missing_seconds:.0f} s early. Copy or export it again."
            )

    def _add_overlay_stream(self, file: Any, height: int, width: int) -> None:
        # 4:2:0 chroma subsampling requires an even height and width. The sample aspect ratio compensates the resizing.
        even_height = height + height % 2
        even_width = width + width % 2
        stream = file.add_stream(
            "libx264", self.frame_rate, {"preset": "ultrafast"}, width=even_width, height=even_height
        )
        stream.time_base = self.time_base
        stream.cctx.time_base = self.time_base
        stream.cctx.sample_aspect_ratio = self.pixel_aspect_ratio * Fraction(width * even_height, height * even_width)


def read_marker(path: Path) -> str:
    """Return the comment in which an overlay stores its marker, or "" if there is none or `path` is unreadable."""
    try:
        with _open_video(path) as file:
            return file.metadata.get(MARKER_KEY, "")
    except av.FFmpegError:
        return ""


def _open_video(path: Path) -> Any:
    return av.open(f"file:{path.absolute()}", options=LOCAL_FILE_OPTIONS)


def _convert_to_fraction(rational: Any) -> Fraction:
    return Fraction(rational.numerator, rational.denominator)


def _read_display_transform(frame: Any) -> tuple[bool, tuple[int, ...]]:
    """Return whether the display matrix of `frame` transposes its pixels, and the axes that it flips after that."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return False, ()
    matrix = np.frombuffer(side_data, np.int32).reshape(3, 3)[:2, :2]  # displayed (x, y) = stored (x, y) @ matrix
    is_transposed = bool(abs(matrix[0, 1]) > abs(matrix[0, 0]))
    column_step, row_step = (matrix[::-1] if is_transposed else matrix).diagonal()
    return is_transposed, tuple(axis for axis, step in enumerate((row_step, column_step)) if step < 0)


def _get_end_seconds(file: Any, stream: Any) -> float:
    """Return the end time of `stream` according to the header, or 0 if it is unknown."""
    if file.format.name == "avi":
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(((stream.start_time or 0) + stream.duration) * stream.time_base)
    # With several streams, the container's duration may be that of a longer audio stream.
    return (file.duration or 0) / av.time_base if len(file.streams) == 1 else 0.0
