"""The file that the server gives a viewer for a case's image."""

import shutil
from pathlib import Path

from wsseg.io import Scan
from wsseg.io.atomic import write_atomically
from wsseg.io.formats import get_format_suffix, itk
from wsseg.io.formats.channel_files import list_channel_paths

# The formats that are one file, and that 3D Slicer decodes as wsseg does.
UNCONVERTED_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha", ".png", ".jpg", ".jpeg", ".bmp")


def write_served_image(scan: Scan, stem: Path) -> Path:
    """Write `scan` as a file that 3D Slicer loads on the voxel grid of the server's masks, and return its path.

    The file is a copy of the original if Slicer reads that correctly, and otherwise NRRD.

    Args:
        stem: the path without a suffix. Its directory must hold no other case, because Slicer loads a numbered 2D file
            together with its siblings, as one volume.
    """
    suffix = get_format_suffix(scan.path)
    is_single_file = suffix in UNCONVERTED_SUFFIXES and len(list_channel_paths(scan.path)) == 1
    is_copy = is_single_file and scan.exif_orientation == 1 and itk.has_slicer_geometry(scan)
    path = stem.with_name(stem.name + (suffix if is_copy else ".nrrd"))
    with write_atomically(path) as temporary_path:
        if is_copy:
            shutil.copyfile(scan.path, temporary_path)
        else:
            itk.write_slicer_image(temporary_path, scan)
    return path
