"""`load_weights`."""

import pickle
import shutil

import pytest
import torch
from torch import nn

from wsseg.engine import load_weights
from wsseg.errors import InputError


class FileCreatingPickle:
    """Unpickling it creates the file `executed` in the working directory."""

    def __reduce__(self):
        return open, ("executed", "w")


def test_load_weights_rejects_pickled_code(tmp_path, trained_run):
    shutil.copytree(trained_run, tmp_path / "run")
    torch.save(FileCreatingPickle(), tmp_path / "run/models/model.pt", pickle_module=pickle)
    with pytest.raises(InputError, match="plain weights"):
        load_weights(nn.Identity(), tmp_path / "run")
    assert not (tmp_path / "executed").exists()
