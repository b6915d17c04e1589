import numpy as np
import pytest

from tests import generate
from wsseg.data import Encoding
from wsseg.errors import InputError
from wsseg.io import read_scan, write_scan
from wsseg.io.provenance import OutputKind
from wsseg.label.segments import read_scribbles, validate_selected_segment

LIVER_ENCODING = Encoding({"background": 0, "Liver": 9}, (255,))


def decode_pixel_row(directory, pixel_values, segment_ids=None):
    """Return the class indices of a label file with one row. `segment_ids` maps each segment's name to its `idx`."""
    image = read_scan(generate.save_image(directory / "image.png", np.zeros((1, len(pixel_values)), np.uint8)))
    label_path = generate.save_image(directory / "label.png", np.uint8([pixel_values]))
    label_info = [{"name": name, "idx": segment_id} for name, segment_id in (segment_ids or {}).items()]
    return read_scribbles(label_path, {"label_info": label_info}, image, LIVER_ENCODING).ravel().tolist()


@pytest.mark.parametrize(
    ("pixel_values", "segment_ids"),
    [
        ([0, 2, 1], {"liver": 1, "background strokes": 2}),
        ([0, 1, 2], {"background strokes": 2, "liver": 3}),  # Slicer omitted the first segment, and renumbered
        ([0, 2, 3], {"background strokes": 2, "liver": 3}),
        ([0, 2, 3], None),  # MONAI Label's default values
        ([255, 0, 9], None),  # the encoding of scribbles/
    ],
)
def test_read_scribbles_maps_segments_by_name_and_unpainted_pixels_to_ignore(tmp_path, pixel_values, segment_ids):
    assert decode_pixel_row(tmp_path, pixel_values, segment_ids) == [255, 0, 1]


def test_read_scribbles_rejects_ambiguous_values(tmp_path):
    with pytest.raises(InputError, match="ambiguous"):
        decode_pixel_row(tmp_path, [0, 2, 2], {"background strokes": 2, "liver": 3})


def test_read_scribbles_rejects_values_missing_from_label_info(tmp_path):
    with pytest.raises(InputError, match="names only"):
        decode_pixel_row(tmp_path, [0, 1, 5], {"liver": 1})


def test_read_scribbles_rejects_predicted_mask(tmp_path):
    image = read_scan(generate.save_image(tmp_path / "image.png", np.zeros((4, 4), np.uint8)))
    mask = np.eye(4, dtype=np.uint8)[None, ..., None]
    mask_path = write_scan(tmp_path / "mask", mask, image, kind=OutputKind.PREDICTION)
    with pytest.raises(InputError, match="mask that wsseg predicted"):
        read_scribbles(mask_path, {"label_info": [{"name": "liver", "idx": 1}]}, image, LIVER_ENCODING)


@pytest.mark.parametrize("slicer_params", [{"label_info": [{"name": "Liver", "id": 1}]}, {"result_extension": ".nrrd"}])
def test_validate_selected_segment_rejects_scribble_segment_of_slicer_only(slicer_params):
    class_names = list(LIVER_ENCODING.classes)
    validate_selected_segment({"selected_label_name": "Liver"}, class_names)
    validate_selected_segment({"selected_label_name": "Liver (model)"} | slicer_params, class_names)
    with pytest.raises(InputError, match=r"Select 'Liver \(model\)'"):
        validate_selected_segment({"selected_label_name": "Liver"} | slicer_params, class_names)
