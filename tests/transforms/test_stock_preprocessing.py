"""`StockPreprocessd`, which moves labels and masks by a stock transform's change of the affine."""

from pathlib import Path

import numpy as np
import pytest
from monai import transforms

from tests.transforms.scans import build_image
from wsseg.data.labels import IGNORE
from wsseg.errors import InputError
from wsseg.io import Scan
from wsseg.io.geometry import Geometry
from wsseg.transforms import Preprocessd, StockPreprocessd

# By name, a function from the number of spatial axes to a transform that leaves the pixels' values as they are.
TRANSFORM_BUILDERS = {
    "spacing": lambda dims: transforms.Spacingd("image", (0.63, 0.87, 1.13)[:dims], mode="nearest"),
    "orientation": lambda dims: transforms.Orientationd("image", "PLI"[:dims], labels=None),
    "resize": lambda dims: transforms.Resized("image", (35, 19, 23)[:dims], mode="nearest-exact"),
    "array_resize": lambda dims: transforms.Resize((35, 19, 23)[:dims], mode="nearest-exact"),
    "crop": lambda dims: transforms.CropForegroundd("image", "image"),
    "pad": lambda dims: transforms.SpatialPadd("image", (41, 38, 35)[:dims]),
    "border": lambda dims: transforms.BorderPadd("image", (1, 4, 3, 0, 2, 5)[: 2 * dims]),
    "flip": lambda dims: transforms.Flipd("image", 1),
    "quarter_turn": lambda dims: transforms.Rotate90d("image"),
}
TRANSFORM_BUILDERS["chain"] = lambda dims: transforms.Compose(
    [TRANSFORM_BUILDERS[name](dims) for name in ("flip", "crop", "orientation", "spacing", "border")]
)
OBLIQUE_ROTATION = np.array([[0.96, -0.28, 0, 0], [0.28, 0.96, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
AFFINES = {
    "axial": np.diag([-1.0, -1.2, 2.0, 1]),
    "sagittal": np.diag([2.0, -1.2, 1.0, 1])[:, [1, 2, 0, 3]],
    "oblique": OBLIQUE_ROTATION @ np.diag([1.0, 1.2, -2.0, 1])[:, [2, 0, 1, 3]],
}


def build_scan(kind):
    """Return a scan of numbered blocks inside an asymmetric border of zeros."""
    spatial_dims = 3 if kind in AFFINES else 2
    blocks = np.arange(1, 2**spatial_dims * 3 + 1, dtype=np.uint8).reshape(6, *[2] * (spatial_dims - 1))
    pixels = np.pad(
        np.kron(blocks, np.ones((4, 9, 7)[:spatial_dims], np.uint8)), [(1, 3), (4, 2), (2, 1)][:spatial_dims]
    )
    if kind in AFFINES:
        return Scan(Path("a.nii"), pixels[..., None], Geometry(AFFINES[kind]))
    if kind == "image":
        return build_image(pixels)
    affine = np.diag([-1.2, -0.8, 1, 1])[:, [2, 1, 0, 3]]
    return Scan(Path("a.tif"), pixels[None, ..., None], Geometry(affine, has_orientation=False), is_2d=True)


@pytest.mark.parametrize("has_native_transform", [False, True])
@pytest.mark.parametrize("kind", [*AFFINES, "image", "calibrated_image"])
@pytest.mark.parametrize("name", TRANSFORM_BUILDERS)
def test_labels_follow_image_and_mask_returns_to_scan(name, kind, has_native_transform):
    scan = build_scan(kind)
    transform = TRANSFORM_BUILDERS[name](2 if scan.is_2d else 3)
    if has_native_transform:
        transform = transforms.Compose([Preprocessd(1), transform])
    preprocessing = StockPreprocessd(1, transform=transform)
    view = preprocessing.open_view(scan)
    image = preprocessing({"image": scan})["image"][0].numpy() * (255 if has_native_transform else 1)
    image = image.round().astype(np.uint8)
    mask = scan.read_region(np.s_[:, :, :])[..., 0]

    labels = view.import_labels(mask)
    is_compared = image > 0 if name == "chain" else np.s_[:]  # its padding covers pixels that it has cropped
    np.testing.assert_equal(np.where(labels == IGNORE, 0, labels)[is_compared], image[is_compared])
    is_resampled = name in ("spacing", "resize", "array_resize", "chain")
    assert (view.export_map(image) == mask).mean() >= (0.75 if is_resampled else 1)
    if name in ("pad", "border"):
        assert (labels == IGNORE).sum() == labels.size - mask.size


@pytest.mark.parametrize("kind", ["sagittal", "calibrated_image"])
def test_spacingd_gets_spacing_of_each_axis_and_follows_native_resizing(kind):
    scan = build_scan(kind)
    spacing = transforms.Spacingd("image", (0.4,) * (2 if scan.is_2d else 3))
    expected_shape = np.multiply(scan.shape, scan.spacing)[1:] / 0.4
    for transform in (spacing, transforms.Compose([Preprocessd(1, scale=2), spacing])):
        assert StockPreprocessd(1, transform=transform).open_view(scan).shape[1:] == pytest.approx(
            expected_shape, abs=3
        )


def test_downsampling_loses_no_scribble():
    scribbles = np.full((1, 60, 60), IGNORE, np.uint8)
    scribbles[0, [10, 21, 32], [10, 21, 32]] = range(3)
    view = StockPreprocessd(1, transform=transforms.Resized("image", (15, 15))).open_view(build_image(scribbles[0]))
    assert np.unique(view.import_labels(scribbles)).tolist() == [0, 1, 2, IGNORE]


@pytest.mark.parametrize(
    ("transform", "expected_message"),
    [
        (transforms.RandFlipd("image"), "Move it to augmentation"),
        (transforms.Rotated("image", 0.3), "rotates or shears"),
        (transforms.RepeatChanneld("image", 2), "gives 2 channels"),
        (transforms.Resized("image", (4, 4, 4, 4), mode="bilinear"), "preprocessing does not fit"),
        (transforms.Compose([transforms.Flipd("image"), Preprocessd(1)]), "must be the first"),
        (lambda data: {"image": data["image"].numpy()[:, ::2]}, "no MetaTensor"),
    ],
)
def test_unfit_transform_is_refused(transform, expected_message):
    with pytest.raises(InputError, match=expected_message):
        StockPreprocessd(1, transform=transform).open_view(build_scan("image"))
