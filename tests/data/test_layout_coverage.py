import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from tests import generate
from tests.generate import make_scene, save_image
from tests.io.outputs import save_output, save_overlay_video, save_video
from wsseg.data import read_dataset
from wsseg.data.layouts import read_masks
from wsseg.errors import InputError
from wsseg.io.provenance import OutputKind
from wsseg.report.dataset_summary import DatasetSummary

BINARY_CONTENT = bytes(range(256))


@pytest.fixture
def root(tmp_path):
    return generate.write_directory_dataset(tmp_path / "data", case_count=2)


def write_file(path, content=BINARY_CONTENT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def get_messages(root):
    manifest = read_dataset(root)
    return list(manifest.error_messages), list(manifest.notices)


@pytest.mark.parametrize("layout", generate.LAYOUT_WRITERS)
def test_read_dataset_has_no_message_for_litter_documents_or_companions(tmp_path, layout):
    generate.LAYOUT_WRITERS[layout](tmp_path)
    image_directory = read_dataset(tmp_path).cases[0].image.parent
    for name in (".DS_Store", "Thumbs.db", "README", "LICENSE.txt", "paper.pdf", "DICOMDIR", "@eaDir/a.jpg", "x/a.md"):
        write_file(tmp_path / name)
        write_file(image_directory / name)
    assert get_messages(tmp_path) == ([], [])


@pytest.mark.parametrize(
    ("name", "content", "expected_text"),
    [
        ("images/b.mnc.gz", BINARY_CONTENT, "format that wsseg does not read"),
        ("images/x/b.unknown", BINARY_CONTENT, "format that wsseg does not read"),
        ("images/b.svg", b"<svg/>", "format that wsseg does not read"),
        ("images/b.raw", BINARY_CONTENT, "format that wsseg does not read"),
        ("images/b.mp4", BINARY_CONTENT, "Extract its frames"),
        ("images/c0.json", b'{"shapes": []}', "put it in DATA/scribbles"),
        ("scribbles/RoiSet.zip", BINARY_CONTENT, "format that wsseg does not read"),
        ("scribbles/x/c0.csv", b"index,axis-0,axis-1", "Export one file for each image"),
    ],
)
def test_read_dataset_reports_unreadable_data_as_error(root, name, content, expected_text):
    write_file(root / name, content)
    (error_message,), notices = get_messages(root)
    assert name in error_message
    assert expected_text in error_message
    assert not notices


def test_read_dataset_reports_zarr_store_once_with_export_advice(root):
    for name in (".zgroup", "0/0.0", "0/0.1", "zarr.json"):
        write_file(root / "images/b.ome.zarr" / name)
    (error_message,) = DatasetSummary.from_manifest(read_dataset(root)).error_messages
    assert "images/b.ome.zarr is in a format" in error_message
    assert "OME-TIFF" in error_message
    assert get_messages(root) == ([], [])


def test_read_dataset_pairs_ome_tiff_with_label_of_its_stem(root):
    save_image(root / "images/a.ome.tif", make_scene()[0])
    scribble_path = save_image(root / "scribbles/a.png", make_scene()[2])
    assert read_dataset(root).cases[0].scribbles.paths == (scribble_path,)


def test_read_dataset_reports_dangling_link(root):
    shutil.rmtree(root / "masks")
    (root / "masks").symlink_to("missing")
    (error_message,), _ = get_messages(root)
    assert "masks is a symbolic link whose target does not exist" in error_message


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [
        ("labels/x/c0.png", "labels/: it is outside the directories that are read: images/, scribbles/, masks/."),
        ("c0.png", "c0.png: it is outside"),
        ("images/patients.csv", "images/patients.csv: it is not an image"),
        ("images/c0.json", "images/c0.json: it is not an image"),
        ("scribbles/c0.json", "scribbles/c0.json: it is not an image"),
    ],
)
def test_read_dataset_reports_other_files_as_notice(root, name, expected_text):
    write_file(root / name, b"{}")
    error_messages, (notice,) = get_messages(root)
    assert expected_text in notice
    assert not error_messages


def test_read_dataset_names_unread_directory_when_it_finds_no_labels(root):
    shutil.rmtree(root / "masks")
    (root / "dataset.yaml").unlink()
    (root / "scribbles").rename(root / "Strokes")
    with pytest.raises(InputError, match=r"(?s)has no scribbles.*Skipped Strokes/"):
        read_dataset(root)


def test_read_dataset_reports_unpaired_label_file_once(root):
    save_image(root / "scribbles/other.png", make_scene()[2])
    (error_message,), notices = get_messages(root)
    assert "has no image" in error_message
    assert not notices


def test_read_dataset_counts_targets_of_links_as_used(root):
    (root / "masks").rename(root / "labels")
    (root / "masks").symlink_to("labels")
    (root / "raw").mkdir()
    (root / "images/c0.png").rename(root / "raw/c0.png")
    (root / "images/c0.png").symlink_to("../raw/c0.png")
    assert get_messages(root) == ([], [])


def test_read_dataset_rejects_label_file_among_images(root):
    save_image(root / "images/c0_mask.png", make_scene()[1])
    save_image(root / "images/p2/c1_mask.png", make_scene()[0])
    (error_message,), _ = get_messages(root)
    assert "c0_mask.png is named as the label file" in error_message


def test_read_dataset_skips_pixel_data_of_detached_headers(root):
    image = sitk.GetImageFromArray(generate.make_volume()[0].T)
    for name, is_compressed in {"a.mhd": False, "b.mhd": True, "c.nhdr": False, "d.nhdr": True}.items():
        sitk.WriteImage(image, root / "images" / name, is_compressed)
    write_file(root / "images/e.mhd", b"NDims = 3\r\nElementDataFile = LIST\r\ne/1.bin\r\ne/2.bin\r\n")
    write_file(root / "images/f.nhdr", b"NRRD0004\ndata file: f%02d.bin 1 2 1\n")
    write_file(root / "images/g.mhd", b"ElementDataFile = g.img\n")
    for name in ("e/1.bin", "e/2.bin", "f01.bin", "f02.bin", "g.img"):
        write_file(root / "images" / name)
    assert get_messages(root) == ([], [])


def test_read_dataset_reports_structure_set_by_its_directory(root):
    image = sitk.GetImageFromArray(generate.make_volume()[0].T.astype(np.int16))
    series_directory = generate.save_dicom(root / "images/ct", image, suffix="")
    dataset = pydicom.dcmread(next(series_directory.iterdir()))
    del dataset.PixelData
    dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = pydicom.uid.RTStructureSetStorage
    dataset.save_as(series_directory / "RS.dcm")
    error_messages, (notice,) = get_messages(root)
    assert notice.startswith("Skipped images/ct/RS.dcm: it is a DICOM object")
    assert not error_messages
    (series_directory / "RS.dcm").rename(root / "masks/ct.dcm")
    (error_message,), _ = get_messages(root)
    assert "ct.dcm is a DICOM object" in error_message


@pytest.mark.parametrize("layout", generate.LAYOUT_WRITERS)
@pytest.mark.parametrize("kind", OutputKind)
def test_read_dataset_never_takes_own_output_for_image(tmp_path, layout, kind):
    manifest = read_dataset(generate.LAYOUT_WRITERS[layout](tmp_path))
    image_path = manifest.cases[0].image
    stem = {"acdc": "patient001_frame02", "cholecseg8k": "frame_8_endo"}.get(layout, "001025")
    output_path = save_output(image_path.with_name(stem), image_path, kind)
    new_manifest = read_dataset(tmp_path)
    assert [case.image for case in new_manifest.cases] == [case.image for case in manifest.cases]
    assert not new_manifest.error_messages
    assert new_manifest.notices == [f"Skipped {output_path.relative_to(tmp_path)}: it is an output of wsseg."]


def test_read_dataset_never_takes_own_output_for_hdf5_image(tmp_path):
    image, mask, scribbles = (array.T for array in generate.make_volume())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(image=image, label=mask, scribble=scribbles)
    save_output(tmp_path / "b", tmp_path / "a.h5")
    manifest = read_dataset(tmp_path)
    assert [case.name for case in manifest.cases] == ["a"]
    assert manifest.notices == ["Skipped b.h5: it is an output of wsseg."]


def test_read_dataset_reports_overlay_video_as_notice(root, tmp_path):
    save_overlay_video(root / "images/v_overlay.mp4", save_video(tmp_path / "v.mp4"))
    expected_notice = "Skipped images/v_overlay.mp4: it is an output of wsseg."
    assert get_messages(root) == ([], [expected_notice])


@pytest.mark.parametrize("layout", ["acdc", "polyp", "cholecseg8k", "autolaparo"])
def test_read_dataset_never_takes_prediction_for_mask_in_public_layout(tmp_path, layout):
    case = read_dataset(generate.LAYOUT_WRITERS[layout](tmp_path)).cases[0]
    (mask_path,) = case.mask.paths
    mask_path.unlink()
    output_path = save_output(mask_path.with_name(mask_path.name.partition(".")[0]), case.image)
    manifest = read_dataset(tmp_path)
    assert manifest.cases[0].mask is None
    assert f"{output_path.name}: it is an output of wsseg" in manifest.notices[0]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not accept such file names")
@pytest.mark.parametrize("directory_names", [["images"], ["images", "scribbles"]])
def test_read_dataset_rejects_latin1_file_name_with_printable_message(root, directory_names):
    for directory_name in directory_names:
        shutil.copy(root / directory_name / "c0.png", root / directory_name / os.fsdecode(b"caf\xe9.png"))
    with pytest.raises(InputError, match=r"caf\\xe9\.png is not valid utf-8") as error_info:
        read_dataset(root)
    assert str(error_info.value).isascii()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always encode file names in UTF-8")
def test_check_rejects_utf8_file_name_under_ascii_locale(root):
    shutil.copy(root / "images/c0.png", root / "images/café.png")
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = subprocess.run([sys.executable, "-m", "wsseg", "check", root], env=environment, capture_output=True)
    assert result.returncode == 1
    assert b"PYTHONUTF8=1" in result.stderr
    assert b"Traceback" not in result.stderr


def test_read_masks_finds_config_beside_link_or_beside_its_target(root, tmp_path):
    (tmp_path / "link").symlink_to(root / "masks")
    assert read_masks(tmp_path / "link").class_names == ["background", "square", "bar"]
    (tmp_path / "storage").mkdir()
    (root / "masks").rename(tmp_path / "storage/masks")
    (root / "masks").symlink_to(tmp_path / "storage/masks")
    assert read_masks(root / "masks").class_names == ["background", "square", "bar"]


def test_read_masks_reports_files_that_are_not_scored(root):
    shutil.copy(root / "masks/c0.png", root / "masks/c0_gt.png")
    write_file(root / "masks/c2.psd")
    manifest = read_masks(root / "masks")
    assert [case.name for case in manifest.cases] == ["c0_gt"]
    assert "c2.psd is in a format" in manifest.error_messages[0]
    assert "Skipped c0.png, c1.png" in manifest.notices[0]
