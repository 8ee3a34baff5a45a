"""The wheel's dependencies follow the TensorFlow that is installed."""

import importlib
import site
import sys

import pytest
from calls import ROOT


@pytest.fixture
def dependencies(tmp_path, monkeypatch):
    """As under pip's isolation, where the user's packages are not on sys.path."""
    monkeypatch.syspath_prepend(ROOT / "pip_package")
    hooks = importlib.import_module("hatch_build")

    def beside(installed, portable=False):
        if installed:
            name, version = installed.split()
            (folder := tmp_path / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
            (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", [])
            patch.setattr(site, "ENABLE_USER_SITE", False)
            patch.setattr(site, "getsitepackages", lambda: [str(tmp_path)])
            patch.setattr(hooks, "_PORTABLE", portable)
            hooks.DependenciesHook(str(ROOT), {}).update(metadata := {})
            to_build = hooks.BazelHook.dependencies(None)
        return [name for name in metadata["dependencies"] if "tensorflow" in name], to_build

    return beside


@pytest.mark.parametrize(
    ("installed", "to_run", "to_build"),
    [
        (None, "tensorflow==2.22.*", ["tensorflow==2.22.*"]),
        ("tensorflow-cpu 2.22.0", "tensorflow-cpu==2.22.*", []),
        ("tensorflow 2.21.1", "tensorflow==2.21.*", []),
    ],
)
def test_a_source_install(dependencies, installed, to_run, to_build):
    assert dependencies(installed) == ([to_run], to_build)


def test_a_portable_wheel_replaces_no_tensorflow(dependencies):
    assert dependencies("tensorflow 2.22.0", portable=True) == ([], [])


def test_an_unsupported_release_is_not_replaced_in_silence(dependencies):
    with pytest.raises(SystemExit, match=r"pip install 'tensorflow-cpu==2.22.\*'"):
        dependencies("tensorflow-cpu 2.19.0")
