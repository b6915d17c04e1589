"""Recognizing the entries of a directory that are not images: annotations, documents, companions and outputs."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from wsseg.io.formats import find_output_kind, get_format_suffix
from wsseg.io.formats.unsupported import ZARR_METADATA_NAMES, ZARR_SUFFIX
from wsseg.io.provenance import OutputKind, parse_marker

ANNOTATION_SUFFIXES = (".json", ".geojson")
# A key of LabelMe, GeoJSON, COCO, Label Studio or 3D Slicer's markups.
ANNOTATION_KEY_PATTERN = re.compile(rb'"(shapes|features|geometry|annotations|brushlabels|markups)"\s*:\s*[\[{]')
MAX_SEARCHED_BYTES = 2**24
ANNOTATION_EXPORT_ADVICE = (
    "Export one file for each image, with the image's name: a PNG mask, a LabelMe JSON file or a QuPath GeoJSON file."
)
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv")
# Formats that are not in `UNSUPPORTED_FORMATS` either. Any other format is recognized as data by its binary content.
FOREIGN_IMAGE_SUFFIXES = (
    *(".exr", ".psd", ".xcf", ".svg", ".gipl", ".vtk", ".vti", ".rec", ".raw", ".zraw"),
    *(".flv", ".ogv", ".3gp", ".m2ts", ".mxf"),
)
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
DOCUMENT_SUFFIXES = (".md", ".rst", ".pdf", ".doc", ".docx", ".odt", ".rtf", ".ppt", ".pptx", ".htm", ".html", ".bib")
DOCUMENT_NAME_PATTERN = re.compile(r"(read.?me|licen[cs]e|copying|citation|changelog)(?![a-z])", re.IGNORECASE)
COMPANION_NAME_PATTERN = re.compile(r"DICOMDIR|Info\.cfg|patient\d+_4d\.nii(\.gz)?", re.IGNORECASE)
CONTROL_BYTE_PATTERN = re.compile(rb"[\x00-\x06]")
MAX_HEADER_BYTES = 2**18
DETACHED_HEADER_SUFFIXES = (".mhd", ".nhdr")
DATA_FILE_PATTERN = re.compile(r"^(?:ElementDataFile *=|data ?file:)(?P<value>.*)", re.MULTILINE | re.IGNORECASE)
NUMBERED_NAME_PATTERN = re.compile(r"(?P<template>[^%]*%\d{0,2}d[^% ]*) +(?P<first>\d{1,9}) +(?P<last>\d{1,9})")
MAX_DATA_FILE_COUNT = 100_000


def has_annotation_suffix(path: Path) -> bool:
    """Return whether `path` ends with one of `ANNOTATION_SUFFIXES`."""
    return path.suffix.lower() in ANNOTATION_SUFFIXES


def is_json_metadata(path: Path) -> bool:
    """Return whether `path` is a JSON file without the keys of an annotation tool, such as a BIDS sidecar."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        return not ANNOTATION_KEY_PATTERN.search(file.read(MAX_SEARCHED_BYTES))


def is_chunked_store(path: Path) -> bool:
    """Return whether `path` is the directory of a Zarr or N5 store, whose files together are one image."""
    has_store_suffix = path.suffix.lower() in (ZARR_SUFFIX, ".n5")
    return path.is_dir() and (has_store_suffix or any((path / name).exists() for name in ZARR_METADATA_NAMES))


def is_document(path: Path) -> bool:
    """Return whether `path` is a README, a license or another text for people."""
    return path.suffix.lower() in DOCUMENT_SUFFIXES or bool(DOCUMENT_NAME_PATTERN.match(path.name))


def is_companion(path: Path) -> bool:
    """Return whether `path` is distributed with images without being one, as DICOMDIR and ACDC's Info.cfg are."""
    return bool(COMPANION_NAME_PATTERN.fullmatch(path.name))


def is_output(path: Path) -> bool:
    """Return whether wsseg wrote the scan or the video `path`. Other files cost one header read."""
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        return find_output_kind(path) is not None
    from wsseg.io.video import read_marker  # importing FFmpeg is slow

    return parse_marker(read_marker(path)) is not None


def is_model_output(path: Path) -> bool:
    """Return whether `path` is a prediction, a map or an overlay of wsseg. Simulated scribbles are not."""
    return find_output_kind(path) not in (None, OutputKind.SIMULATED_SCRIBBLES)


def has_image_suffix(path: Path) -> bool:
    """Return whether `path` has one of `FOREIGN_IMAGE_SUFFIXES`, or is a compressed scan such as `a.nrrd.gz`."""
    is_compressed = path.suffix.lower() in COMPRESSION_SUFFIXES
    uncompressed_path = path.with_suffix("") if is_compressed else path
    has_format_suffix = is_compressed and bool(get_format_suffix(uncompressed_path))
    return has_format_suffix or uncompressed_path.suffix.lower() in FOREIGN_IMAGE_SUFFIXES


def has_binary_content(path: Path) -> bool:
    """Return whether the file `path` starts with bytes that no text has."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(CONTROL_BYTE_PATTERN.search(file.read(MAX_HEADER_BYTES)))


def list_pixel_data_files(paths: Iterable[Path]) -> set[Path]:
    """Return the files in which the `.mhd` and `.nhdr` headers among `paths` store their pixels."""
    data_paths = set()
    for path in paths:
        if path.suffix.lower() in DETACHED_HEADER_SUFFIXES and path.is_file():
            data_paths |= {Path(os.path.normpath(path.parent / name)) for name in _read_data_file_names(path)}
    return data_paths


def _read_data_file_names(header_path: Path) -> list[str]:
    """Return the names in the header's data file field: one name, `LIST` and a name per line, or a numbered pattern."""
    with header_path.open("rb") as file:
        match = DATA_FILE_PATTERN.search(os.fsdecode(file.read(MAX_HEADER_BYTES)))
    if not match:
        return []
    value = match["value"].strip()
    if value.split()[:1] == ["LIST"]:
        return [line.strip() for line in match.string[match.end() :].splitlines() if line.strip()]
    numbered_name = NUMBERED_NAME_PATTERN.match(value)
    if not numbered_name:
        return [value]
    first_number, last_number = sorted(int(numbered_name[key]) for key in ("first", "last"))
    numbers = range(first_number, last_number + 1)[:MAX_DATA_FILE_COUNT]
    return [numbered_name["template"] % number for number in numbers]
