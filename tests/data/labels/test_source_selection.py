"""Masks and scribbles in other tools' conventions decode to the canonical labels, or are refused."""

import json

import h5py
import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

from tests.generate import make_scene, recode_labels, save_image, save_nifti
from wsseg.data import read_dataset
from wsseg.data.labels import IGNORE
from wsseg.data.layouts import read_masks
from wsseg.errors import InputError

IMAGE, MASK, SCRIBBLES = make_scene(class_count=2)
CONFIG_YAML = "classes: {background: 0, organ: 1}\nunlabelled: 255\n"
COLOR_YAML = 'classes: {background: 0, organ: "#ff0000"}\n'


@pytest.fixture
def root(tmp_path):
    save_image(tmp_path / "images/a.png", IMAGE)
    (tmp_path / "masks").mkdir()
    (tmp_path / "scribbles").mkdir()
    return tmp_path


def read_labels(root, config_yaml=None, label_kind="mask"):
    if config_yaml:
        (root / "dataset.yaml").write_text(config_yaml)
    case = read_dataset(root).cases[0]
    return getattr(case, label_kind).read_labels(case.read_image()).squeeze()


@pytest.mark.parametrize("instance_count", [3, 12, 300])
@pytest.mark.parametrize("class_value", [1, 255])
def test_instance_masks_require_the_instances_key(root, instance_count, class_value):
    numbers = np.zeros(600, np.uint16)
    numbers[:instance_count] = np.arange(1, instance_count + 1)
    instances = np.kron(numbers.reshape(20, 30), np.ones((6, 6), np.uint16))
    save_image(root / "images/a.png", np.zeros(instances.shape, np.uint8))
    tifffile.imwrite(root / "masks/a.tif", instances)
    config_yaml = f"classes: {{background: 0, cell: {class_value}}}\n"
    with pytest.raises(InputError, match="`instances: true`"):
        read_labels(root, config_yaml)
    assert np.array_equal(read_labels(root, config_yaml + "instances: true"), instances > 0)


def test_instances_key_does_not_apply_to_scribbles(root):
    save_image(root / "scribbles/a.png", SCRIBBLES)
    assert np.array_equal(read_labels(root, CONFIG_YAML + "instances: true", "scribbles"), SCRIBBLES)
    with pytest.raises(InputError, match="needs one foreground class"):
        read_labels(root, "classes: {background: 0, a: 1, b: 2}\ninstances: true")


@pytest.mark.parametrize("config_yaml", [None, "classes: {background: 1, core: 2, organ: 3}\nunlabelled: 0"])
def test_class_files_merge_by_name_with_inner_mask_on_top(tmp_path, config_yaml):
    expected_mask = np.zeros((20, 16, 4), np.uint8)
    expected_mask[2:15, 3:12, 1:] = 2
    expected_mask[5:8, 5:8, 2] = 1
    save_nifti(tmp_path / "images/a.nii.gz", expected_mask.astype(np.float32))
    save_nifti(tmp_path / "masks/a/Core.nii.gz", (expected_mask == 1).astype(np.uint8) * 255)
    save_nifti(tmp_path / "masks/a/organ.nii.gz", (expected_mask > 0).astype(np.uint8))
    assert np.array_equal(read_labels(tmp_path, config_yaml), expected_mask.T)
    (case,) = read_masks(tmp_path / "masks").cases
    assert case.name == "a"
    assert np.array_equal(case.mask.read_labels(case.read_image()), expected_mask.T)

    with pytest.raises(InputError, match="the file 'Core', which is none of the classes"):
        read_labels(tmp_path, CONFIG_YAML)


def test_ilastik_labels_count_from_one(root):
    with h5py.File(root / "scribbles/a.h5", "w") as file:
        array = file.create_dataset("exported_data", data=recode_labels(SCRIBBLES, (1, 2), 0)[..., None])
        array.attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in "yxc"]})
    with pytest.raises(InputError, match=r"(?s)background: 1.*unlabelled: 0"):
        read_dataset(root)
    assert np.array_equal(read_labels(root, "classes: {background: 1, organ: 2}", "scribbles"), SCRIBBLES)
    with pytest.raises(InputError, match="In ilastik's labels, 0 is unpainted"):
        read_labels(root, "classes: {background: 0, organ: 1}\nunlabelled: 2", "scribbles")


def write_segmentations(root, *name_lists):
    """Write a case for each list of segment names. Segment 1 is row 0, and segment 2 is row 1."""
    pixels = np.zeros((2, 4, 6), np.uint8)
    pixels[:, :2] = [[1], [2]]
    for directory in ("images", "scribbles"):
        (root / directory).mkdir()
    for case_index, names in enumerate(name_lists):
        volume = sitk.GetImageFromArray(pixels)
        sitk.WriteImage(volume, root / f"images/{case_index}.nrrd")
        for index, name in enumerate(names):
            for key, value in {"Name": name, "Layer": 0, "LabelValue": index + 1}.items():
                volume.SetMetaData(f"Segment{index}_{key}", str(value))
        sitk.WriteImage(volume, root / f"scribbles/{case_index}.nrrd")
    (root / "dataset.yaml").write_text("classes: {background: 1, tumor: 2}\nunlabelled: 0")


@pytest.mark.parametrize("other_names", [("background", "tumor"), ("bg", "tumour")])
def test_segments_are_not_matched_by_value_if_another_file_contradicts_it(tmp_path, other_names):
    write_segmentations(tmp_path, ("tumour", "bg"), other_names)
    with pytest.raises(InputError, match=r"0\.nrrd has the segment 'tumour'"):
        read_labels(tmp_path, label_kind="scribbles")


def test_segments_are_matched_by_value_if_no_file_names_a_class(tmp_path):
    write_segmentations(tmp_path, ("Segment_1", "Segment_2"), ("Segment_1", "Segment_2"))
    assert read_labels(tmp_path, label_kind="scribbles")[0, :, 0].tolist() == [0, 1, IGNORE, IGNORE]


@pytest.mark.parametrize("background_alpha", [0, 255])
@pytest.mark.parametrize(("color", "config_yaml"), [((255, 255, 255), CONFIG_YAML), ((255, 0, 0), COLOR_YAML)])
def test_translucent_class_is_foreground(root, background_alpha, color, config_yaml):
    save_image(root / "masks/a.png", np.array([(0, 0, 0, background_alpha), (*color, 127)], np.uint8)[MASK])
    assert np.array_equal(read_labels(root, config_yaml), MASK)


@pytest.mark.parametrize("background_alpha", [0, 255])
def test_class_that_differs_only_in_alpha_is_refused(root, background_alpha):
    save_image(root / "masks/a.png", np.array([(0, 0, 0, background_alpha), (0, 0, 0, 127)], np.uint8)[MASK])
    with pytest.raises(InputError, match="only black and transparent"):
        read_labels(root, CONFIG_YAML)


def test_second_channel_without_alpha_declaration_is_not_transparency(root):
    tifffile.imwrite(root / "masks/a.tif", np.stack([MASK, 1 - MASK]), imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(InputError, match="has 2 channels"):
        read_labels(root, CONFIG_YAML)


@pytest.mark.parametrize(
    ("color", "config_yaml"),
    [
        ((1, 1, 1), CONFIG_YAML),
        ((65535, 65535, 65535), CONFIG_YAML),
        ((300, 300, 300), "classes: {background: 0, organ: 300}"),
        ((65535, 0, 0), COLOR_YAML),
        ((255, 0, 0), COLOR_YAML),
        ((0, 65535, 0), None),
    ],
)
def test_16_bit_rgb_mask_keeps_its_class(root, color, config_yaml):
    (root / "masks/a.png").write_bytes(imagecodecs.png_encode(np.array([(0, 0, 0), color], np.uint16)[MASK]))
    assert np.array_equal(read_labels(root, config_yaml), MASK)


@pytest.mark.parametrize("quality", [75, 100])
@pytest.mark.parametrize("config_yaml", [None, CONFIG_YAML])
def test_lossy_webp_mask_decodes_without_compression_noise(root, config_yaml, quality):
    save_image(root / "masks/a.webp", MASK * 255, quality=quality)
    assert np.array_equal(read_labels(root, config_yaml), MASK)


def test_lossy_mask_without_config_gives_no_phantom_classes(root):
    save_image(root / "masks/a.jpg", MASK * 20)
    with pytest.raises(InputError, match="ambiguous"):
        read_dataset(root)


@pytest.mark.parametrize("unlabeled_value", [4, 100])
def test_labels_scaled_by_their_header_round_to_class_values(tmp_path, unlabeled_value):
    values = recode_labels(SCRIBBLES, (0, 1), unlabeled_value).T[..., None]
    image_path = save_nifti(tmp_path / "images/a.nii.gz", np.zeros(values.shape, np.uint8))
    label_image = nibabel.Nifti1Image(values.astype(float), nibabel.load(image_path).affine, dtype=np.uint8)
    (tmp_path / "scribbles").mkdir()
    label_image.to_filename(tmp_path / "scribbles/a.nii.gz")
    assert 1 not in nibabel.load(tmp_path / "scribbles/a.nii.gz").get_fdata()
    assert np.array_equal(read_labels(tmp_path, label_kind="scribbles"), SCRIBBLES)


def test_interpolated_labels_are_refused(root):
    tifffile.imwrite(root / "masks/a.tif", MASK * np.float32(0.5))
    with pytest.raises(InputError, match=r"holds 0\.5.*nearest-neighbor"):
        read_labels(root, CONFIG_YAML)
