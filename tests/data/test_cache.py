import errno
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from tests.file_system import limit_file_size
from wsseg.data.cache import ensure_cached_array
from wsseg.errors import InputError

ARRAY = np.arange(400_000)


def test_ensure_cached_array_recomputes_only_when_key_or_input_file_changes(tmp_path):
    input_path = tmp_path / "a"
    compute_array = Mock(side_effect=lambda: np.array(input_path.read_text()))

    def read_cached_text(cache_key):
        return np.load(ensure_cached_array(cache_key, [input_path], compute_array)).item()

    input_path.write_text("one")
    assert read_cached_text(cache_key=1) == "one"
    assert read_cached_text(cache_key=1) == "one"
    assert compute_array.call_count == 1
    assert read_cached_text(cache_key=2) == "one"
    assert compute_array.call_count == 2
    input_path.write_text("two")
    assert read_cached_text(cache_key=1) == "two"


def test_change_to_data_file_of_detached_header_is_cache_miss(tmp_path):
    header_path = tmp_path / "a.mhd"
    header_path.write_text("ElementDataFile = a.raw\n")
    data_path = tmp_path / "a.raw"
    for content in ("one", "three"):
        data_path.write_text(content)
        assert np.load(ensure_cached_array(1, [header_path], lambda: np.array(data_path.read_text()))) == content


@pytest.mark.parametrize(
    "damage_content",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: content[: len(content) // 2], id="truncated"),
        pytest.param(lambda content: bytes(len(content)), id="zeroed"),
        pytest.param(lambda content: content[:2_000_000] + bytes(4096) + content[2_004_096:], id="zeroed block"),
    ],
)
def test_damaged_entry_is_rebuilt(tmp_path, damage_content):
    path = ensure_cached_array(tmp_path, [], lambda: ARRAY)
    path.write_bytes(damage_content(path.read_bytes()))
    np.testing.assert_equal(np.load(ensure_cached_array(tmp_path, [], lambda: ARRAY), mmap_mode="r"), ARRAY)


def test_full_cache_is_reported_and_stays_empty(tmp_path, monkeypatch):
    monkeypatch.setenv("WSSEG_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="set WSSEG_CACHE"), limit_file_size(1000):
        ensure_cached_array(1, [], lambda: ARRAY)
    assert not list(tmp_path.iterdir())


def test_read_only_cache_serves_entries_and_reports_misses(tmp_path, monkeypatch):
    path = ensure_cached_array(tmp_path, [], lambda: ARRAY)
    raise_read_only_error = Mock(side_effect=OSError(errno.EROFS, "Read-only file system"))
    monkeypatch.setattr(Path, "touch", raise_read_only_error)
    monkeypatch.setattr("tempfile.mkdtemp", raise_read_only_error)
    assert ensure_cached_array(tmp_path, [], lambda: ARRAY) == path
    with pytest.raises(InputError, match=r"Read-only file system.*WSSEG_CACHE"):
        ensure_cached_array((tmp_path, "other"), [], lambda: ARRAY)
