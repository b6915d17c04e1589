"""No output of any command contains a patient's name or ID, a password, or, where it is shared, a local path."""

import gzip
import shutil
import zipfile
from pathlib import Path

import av
import h5py
import nibabel
import numpy as np
import pydicom
import SimpleITK as sitk
import tifffile
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from tests import generate

PATIENT_NAME = "Plantedname"
PATIENT_ID = "PLANTEDID4711"
PASSWORD = "plantedpassword"
HOME_NAME = "plantedhome"
PLANTED_TEXT = f"{PATIENT_NAME} {PATIENT_ID}"
TRAINING_OPTIONS = ("--steps", 3, "--set", "width=4", "--set", "batch_size=2")
SPACING = (1.5, 1.5, 8.0)


def write_nifti(path, array):
    image = nibabel.Nifti1Image(array, np.diag([-1.5, -1.5, 8, 1]))
    image.header["descrip"] = PLANTED_TEXT
    image.header["aux_file"] = PATIENT_ID
    image.header["db_name"] = image.header["intent_name"] = PATIENT_NAME
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", PLANTED_TEXT.encode()))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)


def convert_to_itk(array):
    image = sitk.GetImageFromArray(array.T)
    image.SetSpacing(SPACING)
    image.SetMetaData("PatientName", PLANTED_TEXT)
    return image


def write_dicom_series(directory, array, index):
    generate.save_dicom(directory, convert_to_itk(array), f"1.2.{index}", f"{PATIENT_ID}{index}")
    for path in directory.iterdir():
        dataset = pydicom.dcmread(path)
        dataset.PatientName = PATIENT_NAME
        dataset.SeriesDescription = PLANTED_TEXT
        dataset.save_as(path)


def write_volume_dataset(root):
    for index, suffix in enumerate(["", "", ".nii.gz", ".nrrd", ".mha"]):
        image, mask, scribbles = generate.make_volume(index)
        write_nifti(root / f"masks/v{index}.nii.gz", mask)
        write_nifti(root / f"scribbles/v{index}.nii.gz", scribbles)
        path = root / f"images/v{index}{suffix}"
        if not suffix:
            write_dicom_series(path, image, index)
        elif suffix == ".nii.gz":
            write_nifti(path, image)
        else:
            sitk.WriteImage(convert_to_itk(image), path)
    (root / "dataset.yaml").write_text(generate.DATASET_YAML)
    return root


def write_other_inputs(directory):
    directory.mkdir()
    pixels = generate.make_scene()[0]
    text_chunks = PngInfo()
    text_chunks.add_text("Description", PLANTED_TEXT)
    Image.fromarray(pixels).save(directory / "a.png", pnginfo=text_chunks)
    exif = Image.Exif()
    exif[0x010E] = PLANTED_TEXT  # ImageDescription
    Image.fromarray(pixels).save(directory / "b.jpg", exif=exif)
    tifffile.imwrite(
        directory / "c.tif", np.stack([pixels] * 5), imagej=True, metadata={"axes": "ZYX", "Info": PLANTED_TEXT}
    )
    with h5py.File(directory / "d.h5", "w") as file:
        file.create_dataset("image", data=np.stack([pixels] * 5)).attrs["patient"] = PLANTED_TEXT
        file.attrs["patient"] = PLANTED_TEXT
    with av.open(directory / "e.mp4", "w") as file:
        file.metadata["title"] = PLANTED_TEXT
        stream = file.add_stream("libx264", 25, width=60, height=40)
        stream.metadata["handler_name"] = PLANTED_TEXT
        for frame in (av.VideoFrame.from_ndarray(pixels, "gray"), None):
            file.mux(stream.encode(frame))
    return directory


def read_content(path):
    """Return the file's bytes, and those of what it compresses."""
    content = path.read_bytes()
    if path.suffix == ".gz":
        return content + gzip.decompress(content)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return content + b"".join(archive.read(name) for name in archive.namelist())
    return content


def find_files_with(texts, paths):
    """Return (path, text) of each match, in any letter case, and without NUL bytes so that UTF-16 matches too."""
    return [
        (path, text)
        for path in paths
        if path.is_file()
        for text in texts
        if text.lower().encode() in (read_content(path) + path.name.encode()).lower().replace(b"\0", b"")
    ]


def test_commands_leak_no_identifier_password_or_path(tmp_path, run_wsseg, monkeypatch):
    home = tmp_path / HOME_NAME
    data = write_volume_dataset(home / "data")
    other_inputs = write_other_inputs(home / "inputs")
    identifiers = [PATIENT_NAME, PATIENT_ID]
    input_paths = [*other_inputs.iterdir(), *data.glob("*/*"), *data.glob("images/*/*")]
    assert {path for path, _ in find_files_with(identifiers, input_paths)} == set(filter(Path.is_file, input_paths))

    out = home / "out"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{out}/mlflow.db")
    monkeypatch.setenv("WSSEG_CACHE", str(out / "cache"))
    prediction_options = ("--uncertainty", "--confidence", "--overlay")
    # MLflow has no store for this scheme, so the URI is never contacted.
    tracking_option = ("--set", f"tracking_uri=unknown://user:{PASSWORD}@localhost")
    commands = [
        ("check", data, "--sheet", out / "sheet.png"),
        ("train", data, "--out", out / "run", "--set", "scorer#details=True", *TRAINING_OPTIONS),
        ("train", data, "--out", out / "tracked", *TRAINING_OPTIONS, *tracking_option),
        ("crossval", data, "--out", out / "crossval", "--fold", 1, *TRAINING_OPTIONS, *tracking_option),
        ("predict", out / "run", data / "images", "--out", out / "masks", "--scribbles", data, *prediction_options),
        ("predict", out / "run", other_inputs, "--out", out / "other-masks", *prediction_options),
        ("evaluate", out / "masks", data, "--out", out / "evaluation"),
        ("scribble", data / "masks", "--out", out / "scribbles"),
        ("export", out / "run"),
        ("export", out / "run", "--out", out / "run/models/model.pt2"),
    ]
    stdout = "".join(run_wsseg(*command) for command in commands)
    (out / "stdout.txt").write_text(stdout)
    assert find_files_with([*identifiers, PASSWORD], out.rglob("*")) == []

    shared_paths = [*out.glob("**/configs/*"), *out.glob("**/models/*"), *out.glob("crossval/*.*")]
    assert len(list(out.glob("mlartifacts/**/configs/*"))) == 4
    local_paths = [
        HOME_NAME,
        str(tmp_path),
        str(Path(shutil.__file__).parent),
        "site-packages",
        str(Path(__file__).parents[1]),
    ]
    assert find_files_with(local_paths, shared_paths) == []
