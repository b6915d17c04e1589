"""The workspace as a MONAI Label datastore."""

import hashlib
import io
import os
import tempfile
from pathlib import Path
from typing import Any, NoReturn

from monailabel.interfaces.datastore import Datastore, DefaultLabelTag

from wsseg.errors import InputError
from wsseg.label.segments import read_scribbles
from wsseg.label.served_image import write_served_image
from wsseg.workspace import Workspace

FINAL_TAG = DefaultLabelTag.FINAL.value

type JsonObject = dict[str, Any]


class WorkspaceDatastore(Datastore):
    """Implements `Datastore` on a `Workspace`. A case's name is the id of both its image and its scribbles."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._temporary_directory = tempfile.TemporaryDirectory()
        self._served_names: dict[str, str] = {}

    def name(self) -> str:
        return self.workspace.root.name

    def description(self) -> str:
        return "Images and their strokes"

    def refresh(self) -> None:
        self.workspace.reload_dataset()

    def list_images(self) -> list[str]:
        return list(self.workspace.cases)

    def get_labeled_images(self, *_args: object, **_kwargs: object) -> list[str]:
        return [name for name, case in self.workspace.cases.items() if case.scribbles]

    def get_unlabeled_images(self, *_args: object, **_kwargs: object) -> list[str]:
        return [name for name, case in self.workspace.cases.items() if not case.scribbles]

    def get_image_uri(self, image_id: str) -> str:
        """Return the path of a temporary file that 3D Slicer loads with the case's geometry."""
        case = self.workspace.get_case(image_id)
        directory = Path(self._temporary_directory.name, hashlib.sha256(os.fsencode(case.name)).hexdigest())
        served_path = write_served_image(case.read_image(), directory / Path(case.name).name)
        self._served_names[image_id] = served_path.name
        return str(served_path)

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        """Return the path of the case's latest scribble file, or "" if it has none with `label_tag`."""
        scribbles = self.workspace.get_case(label_id).scribbles
        return str(scribbles.paths[-1]) if scribbles and label_tag == FINAL_TAG else ""

    def get_image(self, image_id: str, params: object = None) -> io.BytesIO:
        return io.BytesIO(Path(self.get_image_uri(image_id)).read_bytes())

    def get_label(self, label_id: str, label_tag: str, params: object = None) -> io.BytesIO:
        return io.BytesIO(Path(self.get_label_uri(label_id, label_tag)).read_bytes())

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        return {FINAL_TAG: image_id} if self.workspace.get_case(image_id).scribbles else {}

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return self.get_labels_by_image_id(image_id).get(tag, "")

    def get_image_info(self, image_id: str) -> JsonObject:
        """Return the `name` under which a client saves the image: that of the served file, once there is one."""
        return {"name": self._served_names.get(image_id, self.workspace.get_case(image_id).image.name)}

    def get_label_info(self, label_id: str, label_tag: str) -> JsonObject:
        return {"name": Path(self.get_label_uri(label_id, label_tag)).name}

    def datalist(self) -> list[JsonObject]:
        return [
            {"image": str(self.workspace.get_case(image_id).image), "label": self.get_label_uri(image_id, FINAL_TAG)}
            for image_id in self.get_labeled_images()
        ]

    def status(self) -> JsonObject:
        labeled_count = len(self.get_labeled_images())
        return {
            "total": len(self.workspace.cases),
            "completed": labeled_count,
            "label_tags": {FINAL_TAG: labeled_count},
        }

    def json(self) -> JsonObject:
        self.refresh()
        objects = {image_id: self._describe_case(image_id) for image_id in self.list_images()}
        return {"name": self.name(), "description": self.description(), "objects": objects}

    def add_image(self, image_id: str, image_filename: str, image_info: JsonObject) -> str:
        return self.workspace.add_image(image_id, Path(image_filename))

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: JsonObject) -> str:
        if label_tag == DefaultLabelTag.ORIGINAL:
            raise InputError("The tag 'original' denotes predicted masks, which are not stored. Use `wsseg predict`.")
        case = self.workspace.get_case(image_id)
        image = case.read_image()
        scribbles = read_scribbles(Path(label_filename), label_info, image, self.workspace.manifest.encoding)
        self.workspace.add_scribbles(case, scribbles, image)
        return image_id

    def _describe_case(self, image_id: str) -> JsonObject:
        labels = {tag: {"info": self.get_label_info(image_id, tag)} for tag in self.get_labels_by_image_id(image_id)}
        return {"image": {"info": self.get_image_info(image_id)}, "labels": labels}

    def _ignore_metadata_update(self, *_args: object) -> None:
        """Do nothing: the workspace stores files, and no metadata."""

    def _reject_operation(self, *_args: object) -> NoReturn:
        raise InputError(
            f"The server only adds images and scribbles. Rename, delete or archive files in {self.workspace.root}."
        )

    update_image_info = update_label_info = _ignore_metadata_update
    set_name = set_description = remove_image = remove_label = get_dataset_archive = _reject_operation
