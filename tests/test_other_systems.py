"""What can be tried of Windows and macOS on Linux."""

import subprocess
import sys

import pytest

import install
from ctlabel.server.viewer.orthanc import _dicomweb_plugin


def test_every_module_imports_without_the_modules_that_windows_lacks():
    code = """
import builtins, importlib, pkgutil, ctlabel
real = builtins.__import__
def without_unix(name, scope=None, *arguments, **more):
    if name in ("fcntl", "pwd", "grp", "resource", "termios") and scope["__name__"].startswith("ctlabel"):
        raise ImportError(f"{scope['__name__']} imports {name}")
    return real(name, scope, *arguments, **more)
builtins.__import__ = without_unix
print(len([importlib.import_module(one.name) for one in pkgutil.walk_packages(ctlabel.__path__, "ctlabel.")]))
"""
    assert int(subprocess.check_output([sys.executable, "-c", code]).split()[-1]) > 300


@pytest.mark.parametrize(
    ("platform", "has_gpu", "first_choice"),
    [
        ("linux", False, [f"{install.TORCH}+cpu"]),
        ("linux", True, [install.TORCH]),  # the default build has CUDA on Linux, and not on Windows
        ("win32", True, [install.TORCH, "--index-url", f"{install.TORCH_INDEX}/cu130"]),
        ("win32", False, [install.TORCH]),
        ("darwin", False, [install.TORCH]),
    ],
)
def test_cuda_is_installed_only_where_there_is_a_gpu(platform, has_gpu, first_choice):
    builds = install.torch_builds(platform, has_gpu)
    assert (builds[0], builds[-1]) == (first_choice, [install.TORCH])


@pytest.mark.parametrize("place", ["Plugins/OrthancDicomWeb.dll", "libOrthancDicomWeb.dylib"])
def test_orthancs_plugin_is_found_beside_a_downloaded_orthanc(tmp_path, place):
    (tmp_path / "Plugins").mkdir()
    (tmp_path / place).touch()
    assert _dicomweb_plugin(tmp_path / "Orthanc") == tmp_path / place
