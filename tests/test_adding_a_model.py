"""Follows docs/adding-a-model.md in a copy of the package."""

import os
import re
import shutil
import subprocess
import sys

from tests.support.scans import labelled_site, small_scan
from tests.support.servers import REPOSITORY

TRY_IT = """
import ctlabel
from ctlabel.cli.main import app

app(["train", "bone", "--studies", "studies"], standalone_mode=False)
print(ctlabel.predict("bone", "studies/0.nrrd", studies="studies").version)
"""


def test_the_page_gives_a_model_that_retrains(tmp_path):
    page = (REPOSITORY / "docs" / "adding-a-model.md").read_text(encoding="utf-8")
    structure, pipeline, recipe = re.findall(r"```(?:python|toml)\n(.*?)```", page, re.DOTALL)
    package = shutil.copytree(
        REPOSITORY / "lib" / "ctlabel", tmp_path / "ctlabel", ignore=shutil.ignore_patterns("*.safetensors")
    )

    def edit(name, old, new):
        (package / name).write_text((package / name).read_text(encoding="utf-8").replace(old, new, 1), encoding="utf-8")

    edit("catalog/structures.toml", "[coronary_artery]", f"{structure}\n[coronary_artery]")
    edit("engine/registry.py", "\nPIPELINES", "from ctlabel.pipelines.bone.pipeline import Bone\nPIPELINES")
    edit("engine/registry.py", "Lung(),", "Lung(), Bone(),")
    (package / "pipelines" / "bone").mkdir()
    (package / "pipelines" / "bone" / "__init__.py").touch()
    (package / "pipelines" / "bone" / "pipeline.py").write_text(pipeline, encoding="utf-8")
    labelled_site(tmp_path / "studies", {str(n): (small_scan(n), {"bone": small_scan(n).hu > 200}) for n in range(4)})
    printed = subprocess.check_output(
        [sys.executable, "-c", recipe + TRY_IT],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        text=True,
    )
    assert "Version 1. Now served" in printed
    assert printed.split()[-1] == "site-1"
