"""Each variant of a label file decodes to the canonical labels, or raises an `InputError` that names the cause."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image, ImageDraw
from scipy import ndimage

from tests.generate import make_scene, make_volume, recode_labels, save_image, save_nifti
from wsseg.data import read_dataset
from wsseg.data.labels import IGNORE
from wsseg.data.labels.sources import BinaryLabelFile, ProbabilityMapFile
from wsseg.errors import InputError
from wsseg.io import read_scan

IMAGE, MASK, SCRIBBLES = make_scene()
INTEGER_CLASSES_YAML = "classes: {background: 0, a: 1, b: 2}\n"
COLOR_CLASSES_YAML = 'classes: {background: "#0000ff", a: "#ff0000", b: "#ff0014"}\n'
CLASS_COLORS = [(0, 0, 255), (255, 0, 0), (255, 0, 20)]
BLACK = (0, 0, 0)


def write_and_read_labels(root, pixels, config_yaml=None, directory="scribbles", suffix=".png", image=IMAGE, **options):
    """Write a data set of one case whose label file holds `pixels`, and return its decoded labels (H, W)."""
    save_image(root / "images/a.png", image)
    save_image(root / directory / f"a{suffix}", pixels, **options)
    if config_yaml:
        (root / "dataset.yaml").write_text(config_yaml)
    (case,) = read_dataset(root).cases
    label_source = case.scribbles if directory == "scribbles" else case.mask
    return label_source.read_labels(case.read_image())[0]


def read_volume_scribbles(root):
    (case,) = read_dataset(root).cases
    return case.scribbles.read_labels(case.read_image())


def create_palette_image(indices, colors):
    palette_image = Image.fromarray(indices)
    palette_image.putpalette(np.ravel(colors).tolist())
    return palette_image


def add_alpha_channel(pixels, alpha=255):
    """Return `pixels` with an alpha channel that is 0 where `SCRIBBLES` is unlabeled."""
    return np.dstack([pixels, np.where(SCRIBBLES == IGNORE, 0, alpha).astype(np.uint8)])


def replace_pixel(labels, index, value):
    labels = labels.copy()
    labels[index] = value
    return labels


CONSECUTIVE_SCRIBBLES = np.minimum(SCRIBBLES, 3)  # 3 is unlabeled
VALID_ENCODINGS = {  # (pixels, config_yaml)
    "unlabeled 255": (SCRIBBLES, INTEGER_CLASSES_YAML + "unlabelled: 255"),
    "unlabeled 255, detected": (SCRIBBLES, None),
    "unlabeled equals class count": (CONSECUTIVE_SCRIBBLES, INTEGER_CLASSES_YAML + "unlabelled: 3"),
    "unlabeled equals class count, detected": (CONSECUTIVE_SCRIBBLES, None),
    "only classes declared": (CONSECUTIVE_SCRIBBLES, INTEGER_CLASSES_YAML),
    "unlabeled 0, background 1": (
        recode_labels(SCRIBBLES, (1, 2, 3), 0),
        "classes: {b: 3, a: 2, background: 1}\nunlabelled: 0",
    ),
    "two unlabeled values": (
        np.where((SCRIBBLES == IGNORE) & (IMAGE % 2 == 0), 9, SCRIBBLES).astype(np.uint8),
        INTEGER_CLASSES_YAML + "unlabelled: [9, 255]",
    ),
    "gray with alpha": (add_alpha_channel(recode_labels(SCRIBBLES, (0, 1, 2), 0)), None),
    "translucent colors": (add_alpha_channel(recode_labels(SCRIBBLES, CLASS_COLORS, BLACK), 90), COLOR_CLASSES_YAML),
    "transparent pixels with a class color": (
        add_alpha_channel(recode_labels(SCRIBBLES, CLASS_COLORS, (255, 0, 0))),
        COLOR_CLASSES_YAML,
    ),
    "similar colors on black": (
        recode_labels(SCRIBBLES, CLASS_COLORS, BLACK),
        COLOR_CLASSES_YAML + 'unlabelled: "#000000"',
    ),
    "gray as RGB": (np.dstack([SCRIBBLES] * 3), None),
    "uint16": (SCRIBBLES.astype(np.uint16), None),
    "palette indices": (create_palette_image(CONSECUTIVE_SCRIBBLES, [*CLASS_COLORS, BLACK]), None),
    "palette indices, declared": (
        create_palette_image(CONSECUTIVE_SCRIBBLES, [*CLASS_COLORS, BLACK]),
        INTEGER_CLASSES_YAML + "unlabelled: 3",
    ),
    "palette colors": (
        create_palette_image(3 - CONSECUTIVE_SCRIBBLES, [BLACK, *CLASS_COLORS[::-1]]),
        COLOR_CLASSES_YAML + "unlabelled: 0",
    ),
    "palette gray values": (
        create_palette_image(3 - CONSECUTIVE_SCRIBBLES, [[value] * 3 for value in (255, 2, 1, 0)]),
        INTEGER_CLASSES_YAML + "unlabelled: 255",
    ),
}


@pytest.mark.parametrize("encoding_name", VALID_ENCODINGS)
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_valid_encoding_decodes_to_canonical_scribbles(tmp_path, encoding_name, suffix):
    pixels, config_yaml = VALID_ENCODINGS[encoding_name]
    assert np.array_equal(write_and_read_labels(tmp_path, pixels, config_yaml, suffix=suffix), SCRIBBLES)


def test_float_labels_round_to_nearest_integer(tmp_path):
    pixels = SCRIBBLES.astype(np.float32) + 1e-5
    assert np.array_equal(write_and_read_labels(tmp_path, pixels, suffix=".tiff"), SCRIBBLES)


@pytest.mark.parametrize(
    ("mode", "fill_color", "class_colors", "suffix"),
    [
        ("RGB", "#000000", ["#0000ff", "#ff0000", "#ff0014"], ".png"),
        ("RGB", "#ffffff", ["#0000ff", "#800000", "#ff0000"], ".png"),
        ("RGB", "#000000", ["#0000ff", "#00ff00", "#ff0000"], ".jpg"),
        ("RGBA", "#00000000", ["#0000ff", "#00ff00", "#ff0000"], ".png"),
    ],
)
def test_antialiased_edges_decode_to_adjacent_classes_only(tmp_path, mode, fill_color, class_colors, suffix):
    supersampled_colors = Image.new(mode, (800, 800), fill_color)
    supersampled_labels = Image.new("L", supersampled_colors.size, IGNORE)
    for class_index, color in enumerate(class_colors):
        endpoints = (60, 100 + 220 * class_index, 730, 230 + 220 * class_index)
        ImageDraw.Draw(supersampled_colors).line(endpoints, color, width=40)
        ImageDraw.Draw(supersampled_labels).line(endpoints, class_index, width=40)
    config_yaml = 'classes: {{background: "{}", a: "{}", b: "{}"}}\n'.format(*class_colors)
    config_yaml += f'unlabelled: "{fill_color[:7]}"'
    image = np.zeros((100, 100), np.uint8)
    antialiased_colors = supersampled_colors.reduce(8)
    labels = write_and_read_labels(tmp_path, antialiased_colors, config_yaml, suffix=suffix, image=image, quality=90)
    expected_labels = np.array(supersampled_labels.resize((100, 100), Image.Resampling.NEAREST))
    for class_index in range(3):
        expected_mask = expected_labels == class_index
        assert (labels[expected_mask] == class_index).mean() > 0.85
        assert not (labels == class_index)[~ndimage.binary_dilation(expected_mask, iterations=2)].any()


@pytest.mark.parametrize(
    ("pixels", "config_yaml", "expected_mask"),
    [
        (recode_labels(MASK, (0, 255, 0)), None, MASK == 1),
        (recode_labels(MASK, (0, 128, 255)), "classes: {background: 0, a: 128, b: 255}", MASK),
    ],
)
def test_jpeg_mask_decodes_without_compression_noise(tmp_path, pixels, config_yaml, expected_mask):
    assert np.array_equal(write_and_read_labels(tmp_path, pixels, config_yaml, "masks", ".jpg"), expected_mask)


def test_binary_mask_decodes_255_as_foreground_when_scribbles_use_255_as_unlabeled(tmp_path):
    _, mask, scribbles = make_scene(class_count=2)
    save_image(tmp_path / "scribbles/a.png", scribbles)
    assert np.array_equal(write_and_read_labels(tmp_path, mask * 255, directory="masks"), mask)


def test_binary_mask_detection_reads_all_files_when_sampled_masks_are_empty(tmp_path):
    _, mask, scribbles = make_scene(class_count=2)
    for index in range(20):
        save_image(tmp_path / f"images/{index:02}.png", IMAGE)
        save_image(tmp_path / f"scribbles/{index:02}.png", scribbles)
        save_image(tmp_path / f"masks/{index:02}.png", mask * 255 if index == 19 else np.zeros_like(mask))
    case = read_dataset(tmp_path).cases[-1]
    assert np.array_equal(case.mask.read_labels(case.read_image())[0], mask)


def test_masks_with_different_palettes_decode_by_color(tmp_path):
    colors = [BLACK, (0, 255, 0), (255, 0, 0)]
    masks = {"a": create_palette_image(MASK, colors), "b": create_palette_image(2 - MASK, colors[::-1])}
    for name, mask in masks.items():
        save_image(tmp_path / f"images/{name}.png", IMAGE)
        save_image(tmp_path / f"masks/{name}.png", mask)
    assert all(
        np.array_equal(case.mask.read_labels(case.read_image())[0], MASK) for case in read_dataset(tmp_path).cases
    )


def test_mask_with_different_values_than_scribbles_requires_mask_classes(tmp_path):
    save_image(tmp_path / "scribbles/a.png", recode_labels(SCRIBBLES, (1, 2, 3), 0))
    config_yaml = "classes: {background: 1, a: 2, b: 3}\nunlabelled: 0\n"
    with pytest.raises(InputError, match="mask_classes"):
        write_and_read_labels(tmp_path, MASK, config_yaml, "masks")
    config_yaml += "mask_classes: {background: 0, a: 1, b: 2}\n"
    assert np.array_equal(write_and_read_labels(tmp_path, MASK, config_yaml, "masks"), MASK)


RGB_IMAGE = np.random.default_rng(0).integers(256, size=(40, 60, 3), dtype=np.uint8)
SCRIBBLES_ON_IMAGE = np.where(
    (SCRIBBLES == IGNORE)[..., None], RGB_IMAGE, recode_labels(SCRIBBLES, CLASS_COLORS, BLACK)
)
INVALID_ENCODINGS = {  # (pixels, config_yaml, expected_message)
    "image included": (
        SCRIBBLES_ON_IMAGE,
        COLOR_CLASSES_YAML + "unlabelled: 0",
        r"a.png has \d+ undeclared values, so it probably includes the image",
    ),
    "image included, no config": (SCRIBBLES_ON_IMAGE, None, "If the files include the images"),
    "all zeros": (
        np.zeros_like(SCRIBBLES),
        INTEGER_CLASSES_YAML + "unlabelled: 255",
        "Every pixel of .*a.png has a class",
    ),
    "size mismatch": (SCRIBBLES[:, :50], None, "a.png is 50×40, but its image .* is 60×40"),
    "single undeclared pixel": (
        replace_pixel(SCRIBBLES, (3, 9), 7),
        INTEGER_CLASSES_YAML + "unlabelled: 255",
        "a.png holds 7, which no class",
    ),
    "undeclared color": (
        recode_labels(SCRIBBLES, [*CLASS_COLORS[:2], (0, 255, 0)], BLACK),
        COLOR_CLASSES_YAML + "unlabelled: 0",
        "#00ff00",
    ),
    "undeclared gray value": (
        recode_labels(SCRIBBLES, (100, 150, 200), 0),
        "classes: {background: 100, a: 200}",
        "holds 150",
    ),
    "ambiguous integers": (
        recode_labels(SCRIBBLES, (1, 2, 3), 0),
        None,
        r"(?s)hold 0 \(9.*dataset.yaml.*background: 1.*unlabelled: 0",
    ),
    "ambiguous colors": (recode_labels(SCRIBBLES, CLASS_COLORS, BLACK), None, "(?s)#ff0014.*dataset.yaml"),
}


@pytest.mark.parametrize("encoding_name", INVALID_ENCODINGS)
def test_invalid_encoding_raises_input_error_with_cause(tmp_path, encoding_name):
    pixels, config_yaml, expected_message = INVALID_ENCODINGS[encoding_name]
    with pytest.raises(InputError, match=expected_message):
        write_and_read_labels(tmp_path, pixels, config_yaml)


def test_jpeg_with_close_class_values_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="Save it as PNG"):
        write_and_read_labels(tmp_path, SCRIBBLES, INTEGER_CLASSES_YAML + "unlabelled: 255", suffix=".jpg")


@pytest.mark.parametrize("orientation", [[[0, -1], [1, 1], [2, -1]], [[2, 1], [0, -1], [1, 1]]])
def test_reoriented_scribbles_align_by_affine(tmp_path, orientation):
    image, _, scribbles = make_volume()
    save_nifti(tmp_path / "images/a.nii.gz", image)
    path = save_nifti(tmp_path / "scribbles/a.nii.gz", scribbles)
    nibabel.load(path).as_reoriented(np.array(orientation)).to_filename(path)
    assert np.array_equal(read_volume_scribbles(tmp_path), scribbles.T)


@pytest.mark.parametrize("affine", [np.eye(4), np.diag([-1, -1, 1, 1]), np.diag([-1.5, -1.5, 8.3, 1])])
def test_scribbles_with_equal_shape_and_mismatched_affine_align_by_index(tmp_path, affine):
    image, _, scribbles = make_volume()
    save_nifti(tmp_path / "images/a.nii.gz", image)
    save_nifti(tmp_path / "scribbles/a.nii.gz", scribbles, affine)
    assert np.array_equal(read_volume_scribbles(tmp_path), scribbles.T)


def write_cropped_segmentation(path, segment_masks, reference_image, is_layered):
    """Write a 3D Slicer segmentation that is smaller than `reference_image`, with one layer or one for each segment."""
    masks = list(segment_masks.values())
    array = np.stack(masks, -1) if is_layered else np.select(masks, range(1, len(masks) + 1))
    segmentation = sitk.GetImageFromArray(array.astype(np.uint8), isVector=is_layered)
    segmentation.CopyInformation(reference_image)
    segmentation = segmentation[2:-1, 1:-1]
    for index, name in enumerate(segment_masks):
        segmentation.SetMetaData(f"Segment{index}_Name", name)
        segmentation.SetMetaData(f"Segment{index}_Layer", str(index if is_layered else 0))
        segmentation.SetMetaData(f"Segment{index}_LabelValue", str(1 if is_layered else index + 1))
    path.parent.mkdir()
    sitk.WriteImage(segmentation, path)


@pytest.mark.parametrize("is_layered", [False, True])
def test_cropped_slicer_segmentation_decodes_by_segment_name(tmp_path, is_layered):
    image, mask, scribbles = make_volume()
    reference_image = sitk.ReadImage(save_nifti(tmp_path / "images/a.nii.gz", image))
    segment_masks = {"Square": scribbles.T == 2, "Background": scribbles.T == 0, "bar": scribbles.T == 1}
    write_cropped_segmentation(tmp_path / "scribbles/a.seg.nrrd", segment_masks, reference_image, is_layered)
    assert read_dataset(tmp_path).class_names == ["Background", "bar", "Square"]
    assert np.array_equal(read_volume_scribbles(tmp_path), scribbles.T)

    save_nifti(tmp_path / "masks/a.nii.gz", mask)
    with pytest.raises(InputError, match="the masks number them"):
        read_dataset(tmp_path)

    (tmp_path / "dataset.yaml").write_text("classes: {background: 0, square: 1, circle: 2}")
    with pytest.raises(InputError, match="segment 'bar'"):
        read_volume_scribbles(tmp_path)


def test_binary_label_file_refuses_class_indices_instead_of_reading_an_empty_mask(tmp_path):
    path = save_image(tmp_path / "a.png", np.array([[0, 1, 2]], np.uint8))
    with pytest.raises(InputError, match=r"holds the values \[0, 1, 2\]"):
        BinaryLabelFile(path).read_labels(read_scan(path))
    assert not ProbabilityMapFile(path).read_labels(read_scan(path)).any()
