"""wsseg's MONAI Label app. It needs the extra `label`."""
