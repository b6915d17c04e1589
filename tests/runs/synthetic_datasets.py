"""Small datasets for the stored-run test, independent of the other tests' generators."""

import nibabel
import numpy as np
from PIL import Image

CASE_NAMES = [f"patient{index:02}" for index in range(10)]
SPATIAL_SHAPE = (44, 60)  # not a multiple of 16, so preprocessing resizes it
OBJECT_SIZE = 16
CROSS_MARGIN = 4
SLICE_COUNT = 3
UNLABELED = 255
IMAGE_CLASSES = {"background": 0, "liver": 7, "kidney": 200}
# Two classes, because the DefSeg networks then have a single-logit head.
VOLUME_CLASSES = {"background": 0, "liver": 1}
CLASS_COLORS = np.array([[40, 50, 60], [220, 90, 60], [70, 200, 230]])
CLASS_INTENSITIES = np.array([100, 900])


def generate_labels(rng, class_count):
    """Return a mask and scribbles (H, W) of class indices, with one square for each foreground class."""
    mask = np.zeros(SPATIAL_SHAPE, np.uint8)
    scribbles = np.full(SPATIAL_SHAPE, UNLABELED, np.uint8)
    scribbles[2:-2, [2, -3]] = 0
    for class_index in range(1, class_count):
        top = rng.integers(7, 21)
        left = rng.integers(7, 13) + 24 * (class_index - 1)
        rows = slice(top, top + OBJECT_SIZE)
        columns = slice(left, left + OBJECT_SIZE)
        mask[rows, columns] = class_index
        # A thick cross: with thin foreground scribbles, briefly trained coarse networks predict only background.
        scribbles[top + CROSS_MARGIN : rows.stop - CROSS_MARGIN, columns] = class_index
        scribbles[rows, left + CROSS_MARGIN : columns.stop - CROSS_MARGIN] = class_index
        scribbles[[top - 2, top + OBJECT_SIZE + 1], columns] = 0
        scribbles[rows, [left - 2, left + OBJECT_SIZE + 1]] = 0
    return mask, scribbles


def create_dataset_directory(directory, classes):
    for name in ("images", "masks", "scribbles"):
        (directory / name).mkdir(parents=True)
    class_entries = ", ".join(f"{name}: {value}" for name, value in classes.items())
    (directory / "dataset.yaml").write_text(f"classes: {{{class_entries}}}\nunlabelled: {UNLABELED}\n")


def write_image_dataset(directory):
    """Write RGB PNG files with three classes, whose values differ from their indices."""
    create_dataset_directory(directory, IMAGE_CLASSES)
    index_to_value = np.full(256, UNLABELED, np.uint8)
    index_to_value[: len(IMAGE_CLASSES)] = list(IMAGE_CLASSES.values())
    rng = np.random.default_rng(0)
    for case_name in CASE_NAMES:
        mask, scribbles = generate_labels(rng, len(IMAGE_CLASSES))
        image = rng.normal(CLASS_COLORS[mask], 8).clip(0, 255).astype(np.uint8)
        arrays = {"images": image, "masks": index_to_value[mask], "scribbles": index_to_value[scribbles]}
        for name, array in arrays.items():
            Image.fromarray(array).save(directory / name / f"{case_name}.png")


def write_volume_dataset(directory):
    """Write single-channel NIfTI files with two classes, and a different in-plane spacing for each case."""
    create_dataset_directory(directory, VOLUME_CLASSES)
    rng = np.random.default_rng(1)
    for case_index, case_name in enumerate(CASE_NAMES):
        mask, scribbles = generate_labels(rng, len(VOLUME_CLASSES))
        if case_index == 0:
            # A second connected component in a held-out case, so that `largest_component` changes its mask.
            mask[16:28, 40:52] = 1
        mask = np.stack([mask.T] * SLICE_COUNT, axis=-1)
        scribbles = np.stack([scribbles.T] * SLICE_COUNT, axis=-1)
        image = rng.normal(CLASS_INTENSITIES[mask], 30).astype(np.int16)
        spacing = 1.4 + 0.02 * case_index
        affine = np.diag([-spacing, -spacing, 8, 1])
        for name, array in {"images": image, "masks": mask, "scribbles": scribbles}.items():
            nibabel.Nifti1Image(array, affine).to_filename(directory / name / f"{case_name}.nii.gz")
