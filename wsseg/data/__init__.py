"""Cases, labels, layouts and splits. This package does not import PyTorch, so `wsseg check` starts quickly."""

from wsseg.data.case import Case, DatasetManifest
from wsseg.data.labels.encoding import Encoding
from wsseg.data.layouts import read_dataset
from wsseg.data.layouts.acdc import read_acdc
from wsseg.data.layouts.autolaparo import read_autolaparo
from wsseg.data.layouts.cholecseg8k import read_cholecseg8k
from wsseg.data.layouts.polyp import read_polyp
from wsseg.data.split import Split, split_cases
from wsseg.data.validation import validate_split
from wsseg.io.prediction_inputs import find_images

__all__ = [
    "Case",
    "DatasetManifest",
    "Encoding",
    "Split",
    "find_images",
    "read_acdc",
    "read_autolaparo",
    "read_cholecseg8k",
    "read_dataset",
    "read_polyp",
    "split_cases",
    "validate_split",
]
