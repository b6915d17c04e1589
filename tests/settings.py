"""Config overrides that several test modules share."""

from wsseg.bundle_files import find_method_overlays

TINY_SETTINGS = {  # by method name: the smallest network that the method trains
    **{name: {"width": 4} for name in find_method_overlays()},
    "bayesian": {"width": 4, "inferer#passes": 2},
    "defseg": {"encoder": "test_resnet", "pretrained": False},
    "defseg_dino": {"encoder": "test_vit", "pretrained": False},
}
TRAINED_RUN_VALUES = (0, 7, 200)  # the class values of the fixture `trained_run`
