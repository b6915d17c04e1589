"""Files to `Scan` and back: formats, discovery, pairing and atomic writing. Nothing here imports PyTorch."""

from wsseg.io.formats import read_scan
from wsseg.io.scan import Scan
from wsseg.io.writing import write_scan

__all__ = ["Scan", "read_scan", "write_scan"]
