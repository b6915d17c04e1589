"""Small synthetic data sets in every layout."""

import json

import nibabel
import numpy as np
import SimpleITK as sitk
from PIL import Image

from wsseg.data.layouts import autolaparo, cholecseg8k

UNLABELED = 255
DATASET_YAML = "classes: {background: 0, square: 1, bar: 2}\nunlabelled: 255\n"
ACDC_UNLABELED = 4
NNUNET_IGNORE = 3
DISC_COUNT = 25
SCRIBBLED_DISC_COUNT = 4
DISC_IMAGE_SIZE = 96


def make_scene(seed=0, shape=(40, 60), class_count=3):
    """Return a noisy image, its mask and its scribbles, each uint8 (H, W), with a square per foreground class.

    The scene is asymmetric under every flip and transposition.
    """
    rng = np.random.default_rng(seed)
    mask = np.zeros(shape, np.uint8)
    scribbles = np.full(shape, UNLABELED, np.uint8)
    scribbles[2, 3:-3] = 0
    scribbles[3:-3, -3] = 0
    scribbles[-3, 3:-3] = 0
    for class_index in range(1, class_count):
        top = 6 + 9 * (class_index - 1) + rng.integers(4)
        left = 4 + 13 * (class_index - 1) + rng.integers(3)
        mask[top : top + 10, left : left + 10] = class_index
        # A cross inside the square, and background lines above and below it.
        scribbles[top + 5, left + 1 : left + 9] = class_index
        scribbles[top + 1 : top + 9, left + 5] = class_index
        scribbles[[top - 2, top + 11], left : left + 10] = 0
    image = np.linspace(30, 220, class_count)[mask] + rng.normal(0, 6, shape)
    return image.clip(0, 255).astype(np.uint8), mask, scribbles


def make_volume(seed=0, slice_count=3, class_count=3):
    """Return the three arrays of `make_scene` as volumes in NIfTI's axis order: (W, H, S)."""
    scenes = [make_scene(seed * 10 + slice_index, class_count=class_count) for slice_index in range(slice_count)]
    return [np.stack(arrays).T for arrays in zip(*scenes, strict=True)]


def convert_to_color(image):
    """Return a grayscale image (H, W) as (H, W, 3) with three different channels."""
    return np.stack([image, image // 2, 255 - image], axis=-1)


def recode_labels(labels, values, unlabeled_value=UNLABELED):
    """Replace each class index with its entry in `values`, and any larger index with `unlabeled_value`."""
    return np.array([*values, unlabeled_value], np.uint8)[np.minimum(labels, len(values))]


def save_image(path, array, **options):
    """Save an array or a Pillow image with Pillow's `options`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = array if isinstance(array, Image.Image) else Image.fromarray(array)
    image.save(path, **options)
    return path


def save_nifti(path, array, affine=None):
    """Save `array`, by default with a spacing of 1.5 × 1.5 × 8 mm, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(array, np.diag([-1.5, -1.5, 8, 1]) if affine is None else affine).to_filename(path)
    return path


def save_dicom(directory, image, series="1.2.3", patient="one", suffix=".dcm"):
    """Save a SimpleITK image of at most 11 slices as a series whose file names are not in slice order."""
    directory.mkdir(parents=True, exist_ok=True)
    direction = np.reshape(image.GetDirection(), (3, 3))
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    writer.SetImageIO("GDCMImageIO")
    for slice_index in range(image.GetDepth()):
        image_slice = image[:, :, slice_index]
        tags = {
            "0008|0060": "MR",
            "0008|0016": "1.2.840.10008.5.1.4.1.1.4",
            "0010|0020": patient,
            "0020|000d": "1.2",
            "0020|000e": series,
            "0020|0032": "\\".join(map(str, image.TransformIndexToPhysicalPoint((0, 0, slice_index)))),
            "0020|0037": "\\".join(map(str, direction.T[:2].ravel())),
        }
        for tag, value in tags.items():
            image_slice.SetMetaData(tag, value)
        permuted_index = (slice_index * 7 + 3) % 11
        writer.SetFileName(str(directory / f"IM{series[-1]}{permuted_index}{suffix}"))
        writer.Execute(image_slice)
    return directory


def write_directory_dataset(root, case_count=5, values=(0, 1, 2), include_masks=True):
    """Write `cases` scenes in the generic layout, with the class values `values`."""
    for index in range(case_count):
        image, mask, scribbles = make_scene(index)
        save_image(root / f"images/c{index}.png", image)
        save_image(root / f"scribbles/c{index}.png", recode_labels(scribbles, values))
        if include_masks:
            save_image(root / f"masks/c{index}.png", recode_labels(mask, values))
    (root / "dataset.yaml").write_text(
        "classes: {{background: {}, square: {}, bar: {}}}\nunlabelled: 255\n".format(*values)
    )
    return root


def write_acdc(root, patients=(1, 21, 41, 61, 81)):
    """Write one frame per patient. As in the real files, the affine has unit spacing and `pixdim` the true one."""
    for patient_number in patients:
        patient = f"patient{patient_number:03}"
        directory = root / "training" / patient
        directory.mkdir(parents=True)
        (directory / "Info.cfg").write_text("ED: 1\nES: 12\n")
        image, mask, scribbles = make_volume(patient_number, class_count=4)
        suffix_to_array = {"frame01": image, "frame01_gt": mask, "4d": image[..., None].repeat(2, 3)}
        for suffix, array in suffix_to_array.items():
            file = nibabel.Nifti1Image(array, np.diag([-1, -1, 1, 1]))
            file.header["pixdim"][1:4] = 1.5, 1.5, 8
            file.to_filename(directory / f"{patient}_{suffix}.nii.gz")
        save_nifti(root / f"acdc_scribbles/{patient}_frame01_scribble.nii.gz", np.minimum(scribbles, ACDC_UNLABELED))
    return root


def write_polyp(root):
    """Write two test sets and 8 training cases: 5 with scribbles, 1 with empty scribble files, 2 without files."""
    for subdirectory, case_count in {"TrainDataset": 8, "TestDataset/Kvasir": 2, "TestDataset/CVC-300": 2}.items():
        directory = root / subdirectory
        for index in range(case_count):
            image, mask, scribbles = make_scene(index + len(subdirectory), class_count=2)
            save_image(directory / f"images/{index}.jpg", convert_to_color(image))
            save_image(directory / f"masks/{index}.jpg", mask * 255, quality=90)
            if subdirectory != "TrainDataset" or index > 5:
                continue
            if index == 5:
                scribbles[:] = UNLABELED
            save_image(directory / f"scribble_masks/{index}.png", recode_labels(scribbles, (255, 255), 0))
            save_image(directory / f"scribble_gts/{index}.png", recode_labels(scribbles, (0, 255), 0))
    return root


def write_cholecseg8k(root, video_count=5):
    """Write two clips of one frame per video. Each mask has unlabeled pixels and an undeclared value."""
    class_values = list(cholecseg8k.CLASSES.values())[:3]
    for video in range(1, video_count + 1):
        for clip in (0, 80):
            image, mask, scribbles = make_scene(video + clip)
            watershed_mask = recode_labels(mask, class_values)
            watershed_mask[0] = UNLABELED
            watershed_mask[1, :3] = 36
            suffix_to_array = {
                "": convert_to_color(image),
                "_watershed_mask": watershed_mask,
                "_mask": recode_labels(scribbles, class_values, 0),
                "_color_mask": image,
            }
            for suffix, array in suffix_to_array.items():
                path = root / f"video{video:02}/video{video:02}_{clip:05}/frame_7_endo{suffix}.png"
                save_image(path, Image.fromarray(array).convert("RGB"))
    return root


def write_autolaparo(root):
    """Write one frame of the first and the last clip of each official split."""
    class_values = [0, 20, autolaparo.ENCODING.classes["uterus"]]
    for clip in (1, 170, 171, 227, 228, 300):
        image, mask, _ = make_scene(clip)
        save_image(root / f"imgs/{clip:03}001.jpg", convert_to_color(image))
        save_image(root / f"masks/{clip:03}001.png", recode_labels(mask, class_values))
    return root


def make_channels(image, channel_count):
    """Return `channel_count` different int16 contrasts of `image`."""
    return [image.astype(np.int16) * (-1) ** index * (index + 1) + 100 * index for index in range(channel_count)]


def write_nnunet(root, channel_names=("T1", "T2"), has_ignore_label=True):
    """Write 5 training and 2 test volumes with masks. With an ignore label, the first 4 have scribbles instead."""
    labels = {"background": 0, "square": 1, "bar": 2} | ({"ignore": NNUNET_IGNORE} if has_ignore_label else {})
    for index in range(7):
        subset = "Tr" if index < 5 else "Ts"
        image, mask, scribbles = make_volume(index)
        for number, channel in enumerate(make_channels(image, len(channel_names))):
            save_nifti(root / f"images{subset}/case_{index:03}_{number:04}.nii.gz", channel)
        label = np.minimum(scribbles, NNUNET_IGNORE) if has_ignore_label and index < 4 else mask
        save_nifti(root / f"labels{subset}/case_{index:03}.nii.gz", label)
    content = {"channel_names": dict(enumerate(channel_names)), "labels": labels, "file_ending": ".nii.gz"}
    (root / "dataset.json").write_text(json.dumps(content, indent=2))
    return root


LAYOUT_WRITERS = {
    "folder": write_directory_dataset,
    "acdc": write_acdc,
    "polyp": write_polyp,
    "cholecseg8k": write_cholecseg8k,
    "autolaparo": write_autolaparo,
    "nnunet": write_nnunet,
}


def write_disc_dataset(root, case_count=20):
    """Write images of many small discs. A few neighboring discs have a scribble, with background only around them."""
    shape = (DISC_IMAGE_SIZE, DISC_IMAGE_SIZE)
    y, x = np.indices(shape)
    for index in range(case_count):
        rng = np.random.default_rng(index)
        centers = rng.integers(6, DISC_IMAGE_SIZE - 6, (DISC_COUNT, 2))
        centers = centers[np.linalg.norm(centers - centers[0], axis=1).argsort()]
        signed_distances = np.stack([np.hypot(y - row, x - column) - rng.uniform(3, 4.5) for row, column in centers])
        min_distance = signed_distances.min(0)
        mask = (min_distance < 0).astype(np.uint8)
        scribbles = np.full(shape, UNLABELED, np.uint8)
        for (row, column), distance in zip(centers[:SCRIBBLED_DISC_COUNT], signed_distances, strict=False):
            scribbles[(distance > 1.5) & (distance < 2.7) & (min_distance > 1)] = 0
            scribbles[row, column - 2 : column + 3] = 1
            scribbles[row - 2 : row + 3, column] = 1
        image = rng.normal(np.where(mask, 150, 80), 20).clip(0, 255).astype(np.uint8)
        save_image(root / f"images/c{index:02}.png", image)
        save_image(root / f"scribbles/c{index:02}.png", scribbles)
        save_image(root / f"masks/c{index:02}.png", mask)
    return root
