"""What the three adapters share: taking a `Compose` apart, and calling its transforms on a dictionary."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any

from monai.transforms import Compose, Lambdad, MapTransform

from wsseg.errors import InputError


def split_pipeline[T](pipeline: Any, native_type: type[T], id: str) -> tuple[T | None, list[Any]]:
    """Return the leading transform of `native_type` in `pipeline`, if there is one, and the other transforms."""
    transforms = list(pipeline.flatten().transforms) if type(pipeline) is Compose else [pipeline]
    native_transform = transforms.pop(0) if transforms and isinstance(transforms[0], native_type) else None
    if any(isinstance(transform, native_type) for transform in iterate_leaves(transforms)):
        raise InputError(f"{native_type.__name__} must be the first transform of {id}.")
    return native_transform, transforms


def iterate_leaves(transforms: Sequence[Any]) -> Iterator[Any]:
    """Yield each of `transforms`, or the transforms inside it if it is a `Compose`, such as `OneOf`."""
    for transform in transforms:
        if isinstance(transform, Compose):
            yield from iterate_leaves(transform.transforms)
        else:
            yield transform


def is_array_transform(transform: Any) -> bool:
    """Return whether `transform` is one of MONAI's that take a tensor, and not a dictionary."""
    return type(transform).__module__.startswith("monai.") and not isinstance(transform, MapTransform | Compose)


def build_dictionary_transform(transforms: Sequence[Any], key: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Return `transforms` as one function of a dictionary. An array transform applies to `key`."""
    composition = Compose([_apply_to_key(transform, key) for transform in transforms])

    def apply_transforms(data: dict[str, Any]) -> dict[str, Any]:
        result = composition(data)
        return result[0] if isinstance(result, list) else result  # a random crop returns a list of samples

    return apply_transforms


def _apply_to_key(transform: Any, key: str) -> Any:
    """Return `transform`, with any array transform in it applied to `key`."""
    if isinstance(transform, Compose):
        transform = copy(transform)
        transform.transforms = tuple(_apply_to_key(child, key) for child in transform.transforms)
    return Lambdad(key, transform, track_meta=False) if is_array_transform(transform) else transform


def allow_missing_keys(transforms: Sequence[Any]) -> None:
    """Let each dictionary transform skip the keys that wsseg does not supply, such as `label` in prediction."""
    for transform in iterate_leaves(transforms):
        if isinstance(transform, MapTransform):
            transform.allow_missing_keys = True
