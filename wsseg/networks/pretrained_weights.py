"""Finding the pretrained weights of a timm model: in a directory, in the hub's cache, or on the hub."""

from concurrent.futures import Future
from functools import cache
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

from wsseg.errors import InputError
from wsseg.timeouts import BackgroundCaller

WEIGHTS_FILE_NAME = "model.safetensors"
PROBE_TIMEOUT_SECONDS = 5


def find_local_weights(path: Path, model_name: str) -> Path:
    """Return `path` if it is a file, and otherwise the weights of `model_name` in that directory."""
    relative_paths = [f"{model_name}.safetensors", f"{model_name}/{WEIGHTS_FILE_NAME}", WEIGHTS_FILE_NAME]
    for candidate in (path, *(path / relative_path for relative_path in relative_paths)):
        if candidate.is_file():
            return candidate
    raise InputError(
        f"--pretrained takes True, False or a directory, and {path} holds none of {', '.join(relative_paths)}."
    )


def fetch_hub_weights(repository_id: str) -> Path:
    """Return the weights of a Hugging Face repository: from the cache, without any request, or else downloaded.

    Raises:
        Exception: the hub client's error, or `TimeoutError` if the hub does not answer in `PROBE_TIMEOUT_SECONDS`.
    """
    cached_path = try_to_load_from_cache(repository_id, WEIGHTS_FILE_NAME)
    if isinstance(cached_path, str):
        return Path(cached_path)
    _probe_url(hf_hub_url(repository_id, WEIGHTS_FILE_NAME)).result(timeout=0)
    return Path(hf_hub_download(repository_id, WEIGHTS_FILE_NAME))


@cache
def _probe_url(url: str) -> Future:
    """Request the file's metadata once a process, so that many trainings wait for an unreachable hub only once."""
    caller = BackgroundCaller()
    future = caller.submit_call(lambda: get_hf_file_metadata(url, timeout=PROBE_TIMEOUT_SECONDS))
    caller.wait_for_call(future, PROBE_TIMEOUT_SECONDS)
    return future
