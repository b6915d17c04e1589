"""Common image formats that wsseg does not read, and how to export each."""

BIO_FORMATS_ADVICE = "Open it in Fiji with Bio-Formats, and save it as TIFF or OME-TIFF."
SLIDE_ADVICE = "Export it as a pyramidal OME-TIFF, for example with QuPath's File > Export images."
ZARR_ADVICE = "Open it in Fiji or napari, and save one resolution level as TIFF or OME-TIFF."
VOLUME_ADVICE = "Convert it to NIfTI, for example with nibabel's `nib-convert` or with 3D Slicer."
CAMERA_FORMAT_ADVICE = "Save it as PNG or TIFF in an image editor."
NUMPY_ADVICE = "Save each array as TIFF, for example with `tifffile.imwrite('a.tif', array)`."

ZARR_SUFFIX = ".zarr"
ZARR_METADATA_NAMES = (".zgroup", ".zarray", "zarr.json")

# The description of the format, and the advice, by suffix.
UNSUPPORTED_FORMATS = {
    suffix: (description, advice)
    for suffixes, description, advice in (
        ((ZARR_SUFFIX, ".ome.zarr", ".zarr.zip", ".ome.zarr.zip"), "a Zarr or OME-Zarr image", ZARR_ADVICE),
        ((".n5",), "an N5 image", ZARR_ADVICE),
        ((".czi", ".lsm", ".zvi"), "a Zeiss microscopy image", BIO_FORMATS_ADVICE),
        ((".nd2",), "a Nikon microscopy image", BIO_FORMATS_ADVICE),
        ((".lif",), "a Leica microscopy image", BIO_FORMATS_ADVICE),
        ((".oib", ".oif", ".oir", ".vsi"), "an Olympus microscopy image", BIO_FORMATS_ADVICE),
        ((".ims",), "an Imaris image", BIO_FORMATS_ADVICE),
        ((".dm3", ".dm4", ".mrc"), "an electron microscopy image", BIO_FORMATS_ADVICE),
        ((".ndpi", ".mrxs", ".scn", ".bif", ".qptiff"), "a whole-slide image", SLIDE_ADVICE),
        ((".npy", ".npz"), "a NumPy file", NUMPY_ADVICE),
        ((".mat",), "a MATLAB file", "Save the array with MATLAB's `imwrite` or `niftiwrite`."),
        ((".mgz", ".mgh"), "a FreeSurfer volume", VOLUME_ADVICE),
        ((".mnc",), "a MINC volume", VOLUME_ADVICE),
        ((".img", ".img.gz"), "an Analyze or two-file NIfTI volume", VOLUME_ADVICE),
        ((".heic", ".heif"), "a HEIF image", CAMERA_FORMAT_ADVICE),
        ((".jxl",), "a JPEG XL image", CAMERA_FORMAT_ADVICE),
        ((".dng", ".cr2", ".cr3", ".nef", ".arw"), "a camera's raw image", CAMERA_FORMAT_ADVICE),
    )
    for suffix in suffixes
}
