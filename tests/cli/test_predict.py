"""`wsseg predict` on images and volumes."""

import shutil
from dataclasses import replace

import h5py
import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import tifffile
import torch
from monai.bundle import run as run_bundle
from PIL import Image
from skimage.segmentation import find_boundaries

from tests.file_system import limit_file_size, read_files
from tests.generate import (
    make_scene,
    make_volume,
    recode_labels,
    save_dicom,
    save_image,
    save_nifti,
    write_directory_dataset,
)
from tests.settings import TRAINED_RUN_VALUES
from tests.slide_files import write_svs
from wsseg.data import read_dataset
from wsseg.evaluation.calibration import compute_calibration_error, compute_error_auroc
from wsseg.evaluation.polyp import compute_polyp_metrics
from wsseg.experiment import predict_masks
from wsseg.experiment.model import Model
from wsseg.inference import Predictor, Segmenter, SoftmaxInferer, prediction
from wsseg.io import read_scan, write_scan
from wsseg.io.formats import find_output_kind
from wsseg.io.provenance import OutputKind
from wsseg.run_directory import RunDirectory
from wsseg.transforms import Preprocessd, Restored

IMAGE, MASK, _ = make_scene(50)
VOLUME = make_volume(5)[0].astype(np.int16)


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def test_predict_preserves_input_names_shape_and_class_values(tmp_path, run_wsseg, trained_run):
    for name in ("a.jpg", "x/a.tif", "y/$a.b @é.png"):
        save_image(tmp_path / "in" / name, IMAGE)
    run_wsseg("predict", trained_run, "in", "--out", "out")
    assert list_files(tmp_path / "out") == ["a.png", "x/a.png", "y/$a.b @é.png"]
    assert (np.array(Image.open("out/x/a.png")) == recode_labels(MASK, TRAINED_RUN_VALUES)).mean() > 0.95


def test_predict_writes_uncertainty_maps_and_overlays(tmp_path, run_wsseg, trained_run):
    save_image(tmp_path / "in/a.png", IMAGE)
    save_nifti(tmp_path / "in/b.nii.gz", VOLUME)
    run_wsseg("predict", trained_run, "in", "--out", "out", "--uncertainty", "--overlay")
    assert len(list_files(tmp_path / "out")) == 7
    uncertainty = np.array(Image.open("out/a_uncertainty.png"))
    is_border = find_boundaries(MASK)
    assert uncertainty[is_border].mean() > 1.5 * uncertainty[~is_border].mean()
    assert 0 < nibabel.load("out/b_uncertainty.nii.gz").get_fdata().max() <= 1
    assert Image.open("out/a_overlay.png").size == (60, 40)


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha", "a.mhd", "series"])
def test_predict_is_invariant_to_format_orientation_and_intensity_scale(tmp_path, run_wsseg, trained_run, name):
    run_wsseg("predict", trained_run, save_nifti(tmp_path / "reference.nii.gz", VOLUME), "--out", "out")
    expected_mask = sitk.GetArrayFromImage(sitk.ReadImage("out/reference.nii.gz"))
    assert set(np.unique(expected_mask)) == set(TRAINED_RUN_VALUES)

    is_dicom = name == "series"
    image = sitk.DICOMOrient(sitk.ReadImage("reference.nii.gz") * 100, "ALS" if is_dicom else "IRA")
    if is_dicom:
        save_dicom(tmp_path / name, image)
    else:
        sitk.WriteImage(image, name)
    run_wsseg("predict", trained_run, name, "--out", "out")
    mask_path = tmp_path / "out" / (f"{name}.nii.gz" if is_dicom else name)
    assert find_output_kind(mask_path) == OutputKind.PREDICTION
    mask = sitk.ReadImage(mask_path)
    assert mask.IsSameImageGeometryAs(image)
    assert np.array_equal(sitk.GetArrayFromImage(sitk.DICOMOrient(mask, "LPS")), expected_mask)


def test_predict_writes_float16_maps_in_every_format(tmp_path, run_wsseg, trained_run, monkeypatch):
    save_image(tmp_path / "in/image.png", IMAGE)
    volume = sitk.ReadImage(save_nifti(tmp_path / "in/nifti.nii.gz", VOLUME))
    sitk.WriteImage(volume, "in/itk.nrrd")
    save_dicom(tmp_path / "in/series", volume)
    tifffile.imwrite("in/stack.tif", VOLUME.T, imagej=True, metadata={"axes": "ZYX"})
    write_svs(tmp_path / "in/slide.svs", np.tile(IMAGE[..., None], (2, 2, 3)))
    with h5py.File("in/hdf5.h5", "w") as file:
        file["image"] = VOLUME.T
    command = ("predict", trained_run, "in", "--uncertainty", "--confidence", "--out")
    run_wsseg(*command, "float32")
    monkeypatch.setattr(prediction, "MAX_FLOAT32_MAP_PIXEL_COUNT", 0)
    run_wsseg(*command, "float16")
    map_names = [name for name in list_files(tmp_path / "float32") if "_" in name]
    assert len(map_names) == 2 * 7
    for name in map_names:
        values, expected_values = (
            read_scan(tmp_path / dtype / name, "label").pixels for dtype in ("float16", "float32")
        )
        np.testing.assert_allclose(values, expected_values, atol=1 if values.dtype == np.uint8 else 1e-3)
        assert find_output_kind(tmp_path / "float16" / name) == OutputKind.MAP


@pytest.mark.parametrize("compute_metric", [compute_calibration_error, compute_error_auroc, compute_polyp_metrics])
def test_metrics_accept_float16_maps(compute_metric):
    rng = np.random.default_rng(0)
    values = rng.random(300_000, np.float32)
    mask = rng.random(len(values)) < values**2
    assert compute_metric(values.astype(np.float16), mask) == pytest.approx(compute_metric(values, mask), abs=1e-3)


def test_predict_writes_hdf5_mask_for_hdf5_input(run_wsseg, trained_run):
    with h5py.File("a.h5", "w") as file:
        file.update(image=VOLUME.T, label=np.zeros_like(VOLUME.T))
    run_wsseg("predict", trained_run, "a.h5", "--out", "out")
    with h5py.File("out/a.h5") as file:
        assert (file["label"] == recode_labels(make_volume(5)[1].T, TRAINED_RUN_VALUES)).mean() > 0.95


def test_predict_matches_monai_bundle_run_for_relocated_run(tmp_path, run_wsseg, trained_run):
    run_path = shutil.copytree(trained_run, tmp_path / "$run")
    save_image(tmp_path / "@in/a.png", IMAGE)
    save_nifti(tmp_path / "@in/b.nii.gz", VOLUME.T, np.diag([1.5, -1.5, 8, 1])[:, [2, 1, 0, 3]])
    run_wsseg("predict", "$run", "@in", "--out", "%out")
    run_bundle(
        config_file=str(run_path / "configs/inference.json"),
        bundle_root=str(run_path),
        dataset_dir="./@in",
        output_dir="bundle_out",
    )
    assert list_files(tmp_path / "bundle_out") == ["a.png", "b.nii.gz"]
    for name in ("a.png", "b.nii.gz"):
        assert (tmp_path / "bundle_out" / name).read_bytes() == (tmp_path / "%out" / name).read_bytes()


def test_predict_masks_agree_across_device_and_precision(tmp_path, run_wsseg, trained_run, device):
    run_path = trained_run
    if device.type == "cuda":
        run_path = tmp_path / "run"
        run_wsseg("train", write_directory_dataset(tmp_path / "data"), "--out", run_path, "--steps", 80)
    image_path = save_nifti(tmp_path / "a.nii", VOLUME)
    predict_masks(run_path, image_path, tmp_path / "mixed_precision", device=device.type)
    predict_masks(run_path, image_path, tmp_path / "float32", device="cpu", **{"inferer#amp": False})
    mask = nibabel.load("mixed_precision/a.nii").get_fdata()
    expected_mask = nibabel.load("float32/a.nii").get_fdata()
    assert (mask == expected_mask).mean() > 0.998


def test_predict_continues_after_unreadable_file(tmp_path, run_wsseg, trained_run):
    for name in "abc":
        save_image(tmp_path / f"in/{name}.png", IMAGE)
    (tmp_path / "in/b.png").write_text("not an image")
    assert "b.png cannot be read" in run_wsseg("predict", trained_run, "in", "--out", "out", fails=True)
    assert list_files(tmp_path / "out") == ["a.png", "c.png"]


def test_predict_never_overwrites_inputs_and_overwrites_outputs_only_on_request(tmp_path, run_wsseg, trained_run):
    image_path = save_image(tmp_path / "in/a.png", IMAGE)
    reference_image = read_scan(image_path)
    mask_path = write_scan(tmp_path / "out/a", MASK[None, ..., None], reference_image, kind=OutputKind.PREDICTION)
    original_image_bytes = image_path.read_bytes()
    original_mask_bytes = mask_path.read_bytes()
    command = ("predict", trained_run)
    assert "--overwrite" in run_wsseg(*command, "in", "--out", "out", fails=True)
    assert "the input itself" in run_wsseg(*command, image_path, "--out", "in", "--overwrite", fails=True)
    assert "among the inputs" in run_wsseg(*command, "in", "--out", "in", fails=True)
    assert image_path.read_bytes() == original_image_bytes
    assert mask_path.read_bytes() == original_mask_bytes

    run_wsseg(*command, "in", "--out", "out", "--overwrite")
    assert mask_path.read_bytes() != original_mask_bytes
    run_wsseg(*command, "in", "--out", "out")  # identical content is no conflict


def test_predict_names_missing_run_and_inputs(tmp_path, run_wsseg, trained_run):
    (tmp_path / "empty").mkdir()
    assert "nowhere is not a run" in run_wsseg("predict", "nowhere", "empty", "--out", "out", fails=True)
    assert "nothing.png does not exist" in run_wsseg("predict", trained_run, "nothing.png", "--out", "out", fails=True)
    assert "empty contains no 2D images" in run_wsseg("predict", trained_run, "empty", "--out", "out", fails=True)


@pytest.mark.parametrize("options", [(), ("--overwrite",)])
def test_predict_into_scribbles_writes_nothing(tmp_path, run_wsseg, trained_run, options):
    dataset_directory = write_directory_dataset(tmp_path / "data", case_count=3)
    (dataset_directory / "scribbles/c0.png").unlink()
    expected_files = read_files("data")
    stderr = run_wsseg("predict", trained_run, "data/images", "--out", "data/scribbles", *options, fails=True)
    assert "c1.png exists and is not wsseg's" in stderr
    assert read_files("data") == expected_files


@pytest.mark.parametrize("name", ["a.png", "a.nii.gz", "a.mhd"])
def test_overwrite_deletes_stale_outputs_of_predicted_cases_only(tmp_path, run_wsseg, trained_run, name):
    save_image(tmp_path / "in/b.png", IMAGE)
    sitk.WriteImage(sitk.GetImageFromArray(IMAGE if name == "a.png" else VOLUME.T), f"in/{name}")
    command = ("predict", trained_run)
    run_wsseg(*command, "in", "--out", "out", "--uncertainty", "--confidence", "--overlay")
    run_wsseg(*command, "in", "--out", "expected")
    run_wsseg(*command, f"in/{name}", "--out", "out", "--overwrite")
    other_outputs = ["b_confidence.png", "b_overlay.png", "b_uncertainty.png", "uncertainty.csv"]
    assert list_files(tmp_path / "out") == list_files(tmp_path / "expected") + other_outputs
    assert pd.read_csv("out/uncertainty.csv").case.tolist() == ["b"]

    save_image(tmp_path / "out/b_overlay.png", IMAGE)
    run_wsseg(*command, "in", "--out", "out", "--overwrite")
    assert list_files(tmp_path / "out") == [*list_files(tmp_path / "expected"), "b_overlay.png"]


def test_outputs_under_images_never_become_cases(tmp_path, run_wsseg, trained_run):
    dataset_directory = write_directory_dataset(tmp_path / "data", case_count=2)
    options = ("--uncertainty", "--confidence", "--overlay")
    run_wsseg("predict", trained_run, "data/images", "--out", "data/images/predictions", *options)
    run_wsseg("scribble", "data/masks", "--out", "data/images/simulated")
    assert [case.name for case in read_dataset(dataset_directory).cases] == ["c0", "c1"]


def test_predict_refuses_new_mask_beside_earlier_map(tmp_path, run_wsseg, trained_run):
    command = ("predict", trained_run, save_image(tmp_path / "a.png", IMAGE), "--out", "out")
    run_wsseg(*command, "--confidence")
    (tmp_path / "out/a.png").unlink()
    assert "a_confidence.png belongs to an earlier prediction" in run_wsseg(*command, fails=True)


def test_predict_refuses_colliding_output_names_before_writing(tmp_path, run_wsseg, trained_run):
    for name in ("a.png", "a_uncertainty.png"):
        save_image(tmp_path / "in" / name, IMAGE)
    stderr = run_wsseg("predict", trained_run, "in", "--out", "out", "--uncertainty", "--overwrite", fails=True)
    assert "'a' and 'a_uncertainty'" in stderr
    assert not (tmp_path / "out").exists()
    run_wsseg("predict", trained_run, "in", "--out", "out", "--overwrite")
    run_wsseg("predict", trained_run, "in/a.png", "--out", "out", "--overwrite")
    assert list_files(tmp_path / "out") == ["a.png", "a_uncertainty.png"]


def test_predict_stops_at_full_disk(tmp_path, run_wsseg, trained_run):
    for name in "ab":
        save_image(tmp_path / f"in/{name}.png", IMAGE)
    with limit_file_size(50):
        stderr = run_wsseg("predict", trained_run, "in", "--out", "out", "--uncertainty", fails=True)
    assert stderr.count("cannot be written") == 1
    assert list_files(tmp_path / "out") == []


@pytest.mark.parametrize("slice_count", [1, 3])
@pytest.mark.parametrize("channel_count", [1, 2, 4, 6])
def test_predictor_accepts_tiff_stacks_and_any_channel_count(tmp_path, slice_count, channel_count):
    pixels = 255 * np.random.default_rng(0).integers(2, size=(slice_count, channel_count, 40, 60), dtype=np.uint8)
    tifffile.imwrite("a.tif", pixels, imagej=True, metadata={"axes": "ZCYX"})
    network = torch.nn.Conv2d(channel_count, 2, kernel_size=1).requires_grad_(False)
    network.weight.zero_()[1, -1] = 2  # thresholds the last channel
    network.bias[:] = torch.tensor([1, 0])
    segmenter = Segmenter(network, Preprocessd(channel_count), SoftmaxInferer(), Restored(), "cpu")
    expected_mask = pixels[:, -1].squeeze()

    predictor = Predictor(segmenter, {"a": tmp_path / "a.tif"}, "out", [0, 255], uncertainty=True, overlay=True)
    predictor.run()
    mask = np.asarray(Image.open("out/a.png")) if slice_count == 1 else tifffile.imread("out/a.tif")
    np.testing.assert_equal(mask, expected_mask)
    assert Image.open("out/a_overlay.png").mode == "RGB"
    model = Model(RunDirectory(tmp_path), {"background": 0, "object": 255}, segmenter)
    np.testing.assert_equal(model.predict("a.tif").mask, expected_mask)

    replace(predictor, uncertainty=False, overlay=False, overwrite=True).run()
    assert len(read_files("out")) == 1
