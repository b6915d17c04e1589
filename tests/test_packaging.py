"""The editable install of the tests finds every package, so it cannot show what a wheel would lack."""

from configparser import ConfigParser
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_setup_cfg_lists_every_package():
    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    packages = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("wsseg/**/__init__.py")}
    assert set(config["options"]["packages"].split()) == packages | {"wsseg.bundles"}
