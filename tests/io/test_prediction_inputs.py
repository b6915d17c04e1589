import numpy as np
import pytest
import SimpleITK as sitk

from tests import generate
from tests.generate import make_scene, save_dicom, save_image
from tests.io.outputs import save_output, save_overlay_video, save_video
from wsseg.errors import InputError
from wsseg.io import read_scan
from wsseg.io.prediction_inputs import find_images
from wsseg.io.provenance import OutputKind


def save_images(root, *names):
    return [save_image(root / f"{name}.png", make_scene()[0]) for name in names]


def test_find_images_keeps_single_slice_dicom_files_separate_despite_damaged_file(tmp_path):
    image = sitk.GetImageFromArray(make_scene()[0][None].astype(np.int16))
    for series in ("1.2.3", "1.2.4"):
        save_dicom(tmp_path / "in", image, series)
    (tmp_path / "in/damaged.dcm").write_text("")
    assert list(find_images(tmp_path / "in", "out")) == ["IM33", "IM43", "damaged"]


def test_find_images_keeps_label_like_name_in_another_directory(tmp_path, caplog):
    save_images(tmp_path, "p1/face", "p2/face_mask")
    assert list(find_images(tmp_path, "out")) == ["p1/face", "p2/face_mask"]
    assert not caplog.messages


@pytest.mark.parametrize("label_name", ["images/a_mask", "images/a_Labels", "masks/a", "labels/b", "ground_truth/a_gt"])
def test_find_images_reports_skipped_label_file(tmp_path, caplog, label_name):
    save_images(tmp_path / "in", "images/a", label_name)
    assert list(find_images(tmp_path / "in", "out")) == ["images/a"]
    assert f"Skipped {label_name}.png: it is a label file" in caplog.text


def test_find_images_selects_only_images_of_acdc(tmp_path, caplog):
    generate.write_acdc(tmp_path / "in", patients=[1])
    assert list(find_images(tmp_path / "in", "out")) == ["training/patient001/patient001_frame01"]
    (message,) = caplog.messages
    assert "_gt.nii.gz" in message
    assert "_scribble.nii.gz" in message


def test_find_images_reports_own_outputs(tmp_path, caplog):
    (image_path,) = save_images(tmp_path / "in", "a")
    prediction_path = save_output(tmp_path / "in/old/b", image_path)
    save_output(tmp_path / "in/old/b_uncertainty", image_path, OutputKind.MAP)
    save_overlay_video(tmp_path / "in/old/v_overlay.mp4", save_video(tmp_path / "in/v.mp4"))
    assert list(find_images(tmp_path / "in", "out")) == ["a", "v"]
    assert caplog.messages == [
        "Skipped old/b.png, old/b_uncertainty.png, old/v_overlay.mp4: each is an output of wsseg."
    ]
    with pytest.raises(InputError, match="is an output of wsseg"):
        find_images(prediction_path, "out")


def test_find_images_reports_files_in_output_directory(tmp_path, caplog):
    save_images(tmp_path, "a", "out/b")
    assert list(find_images(tmp_path, tmp_path / "out")) == ["a"]
    assert caplog.messages == ["Skipped out/b.png: it is in the output directory."]


def test_find_images_includes_unsupported_image_so_that_reading_reports_it(tmp_path):
    save_images(tmp_path, "a")
    (tmp_path / "b.mnc.gz").write_bytes(b"\0")
    _, unsupported_path = find_images(tmp_path, "out").values()
    with pytest.raises(InputError, match=r"b\.mnc\.gz"):
        read_scan(unsupported_path)


@pytest.mark.parametrize("input_name", ["", "b.ome.zarr"])
def test_find_images_includes_zarr_store_as_one_entry(tmp_path, caplog, input_name):
    save_images(tmp_path, "b.ome.zarr/0/thumbnail")
    assert find_images(tmp_path / input_name, "out") == {"b": tmp_path / "b.ome.zarr"}
    assert not caplog.messages
