import numpy as np
import pytest

from tests.generate import save_image
from wsseg.data import read_dataset
from wsseg.data.dataset_config import read_dataset_config
from wsseg.data.layouts.directory import read_mask_directory
from wsseg.errors import InputError
from wsseg.io.discovery import find_masks

CANONICAL_YAML = "classes: {background: 0, côté: 1, no: 2}\nunlabelled: 4\n"
EXPONENTIAL_ALIASES_YAML = "test:\n- &a0 [x]\n" + "".join(
    f"- &a{level + 1} [{', '.join([f'*a{level}'] * 9)}]\n" for level in range(12)
)


def write_and_read_config(directory, content):
    (directory / "dataset.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_dataset_config(directory)


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_YAML,
        CANONICAL_YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        CANONICAL_YAML.encode("utf-16"),
        "---\nUnlabeled: [4]  # a note\nclasses:\n  no: '2'\n  côté: 01\n  background: 0.0\n",
    ],
)
def test_read_dataset_config_accepts_text_encoding_and_syntax_variants(tmp_path, content):
    config = write_and_read_config(tmp_path, content)
    assert list(config.classes.items()) == [("background", 0), ("côté", 1), ("no", 2)]
    assert config.unlabeled_values == (4,)


def test_read_dataset_config_parses_color_notations(tmp_path):
    config = write_and_read_config(
        tmp_path, "classes: {fond: '#000', a: '#FF0000', b: [255, 0, 20]}\nunlabelled: transparent"
    )
    assert (config.classes, config.unlabeled_values) == ({"fond": 0, "a": "#ff0000", "b": "#ff0014"}, ())


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("classes:\n  background: 0\n  a: #ff0000\n", "'a' is 'empty'.*in quotes"),
        ("clases: {background: 0, a: 1}", "Did you mean 'classes'"),
        ("classes: {background: 0, a: 1, a: 2}", "'a' is duplicated"),
        ("classes: {background: 0, a: 0}", "Give each class a distinct value"),
        ("classes: {a: 1, b: 2}\nunlabelled: 0", "no class is named `background`"),
        ("classes: {background: 0, a: 1}\nunlabelled: 0", "both the class 'background' and `unlabelled`"),
        ("classes: [background, a]", "must map 2 to 100 class names"),
        (f"classes: { {str(value): value for value in range(101)} }", "2 to 100"),
        ("classes:\n\tbackground: 0", "line 2"),
        ("slice_axis: z", "slice_axis is 'z'"),
        ("groups: (", "`groups` is '\\(', which is not a regular expression: missing \\)"),
        ("groups: a{99999999999}", "not a regular expression"),
        ("model_labels: maybe", "`model_labels` is 'maybe'. It must be true or false"),
        pytest.param("test: " + "[" * 600 + "]" * 600, "limit of 16 levels", id="nesting"),
        pytest.param(EXPONENTIAL_ALIASES_YAML, "aliases expand beyond the limit of 1,000,000", id="aliases"),
        ("test: &a [*a]", "recursive"),
        (CANONICAL_YAML.encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_read_dataset_config_reports_cause_of_invalid_content(tmp_path, content, expected_message):
    with pytest.raises(InputError, match=f"dataset.yaml.*{expected_message}"):
        write_and_read_config(tmp_path, content)


def test_read_dataset_config_resolves_aliases(tmp_path):
    config = write_and_read_config(tmp_path, "classes: &classes {background: 0, a: 1}\nmask_classes: *classes")
    assert config.mask_classes == {"background": 0, "a": 1}


@pytest.mark.parametrize("file_name", ["Dataset.yaml", "dataset.yaml.txt", "DATASET.YML", "dataset.yaml.yaml"])
def test_read_dataset_config_finds_other_spellings(tmp_path, file_name):
    (tmp_path / file_name).write_text("unlabelled: 4")
    assert read_dataset_config(tmp_path).unlabeled_values == (4,)


def test_read_dataset_config_refuses_two_files_only_if_they_differ(tmp_path):
    (tmp_path / "dataset.yaml.txt").write_text("unlabeled: [4]")
    assert write_and_read_config(tmp_path, "unlabelled: 4").unlabeled_values == (4,)
    with pytest.raises(InputError, match=r"dataset\.yaml and .*dataset\.yaml\.txt differ"):
        write_and_read_config(tmp_path, "unlabelled: 5")


def test_overridden_config_file_is_reported(tmp_path):
    save_image(tmp_path / "images/a.png", np.zeros((8, 8), np.uint8))
    save_image(tmp_path / "scribbles/a.png", np.full((8, 8), 4, np.uint8))
    (tmp_path / "dataset.yaml").write_text("classes: {background: 0, a: 1}")
    (tmp_path / "scribbles/dataset.yaml").write_text("classes: {background: 0, a: 1}\nunlabelled: 4")
    assert not read_dataset(tmp_path).notices
    (tmp_path / "scribbles/dataset.yaml").write_text("test: [a]")
    assert any("Skipped scribbles/dataset.yaml" in notice for notice in read_dataset(tmp_path).notices)


@pytest.mark.parametrize("config_directory", ["data", "store"])
def test_linked_mask_directory_uses_config_beside_link_or_target(tmp_path, config_directory):
    save_image(tmp_path / "store/truth/a.png", np.eye(8, dtype=np.uint8))
    (tmp_path / "data").mkdir()
    (tmp_path / "data/masks").symlink_to(tmp_path / "store/truth")
    (tmp_path / config_directory / "dataset.yaml").write_text("classes: {background: 0, liver: 1}")
    manifest = read_mask_directory(find_masks(tmp_path / "data/masks"), tmp_path / "data/masks")
    assert manifest.class_names == ["background", "liver"]
