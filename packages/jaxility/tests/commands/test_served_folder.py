"""What the MCP server admits. `nox -s mcp` tests the server itself."""

import importlib.util

import pytest

from jaxility import JaxilityError
from jaxility.cli import main
from jaxility.mcp._folder import Folder


def mjcf(text):
    return f"<mujoco>{text}</mujoco>"


def mesh(file, settings=""):
    return mjcf(f'<compiler {settings}/><asset><mesh file="{file}"/></asset>')


@pytest.fixture
def folder(tmp_path, monkeypatch):
    root, outside = tmp_path / "served", tmp_path / "served-not"
    (root / "sub/deep").mkdir(parents=True)
    outside.mkdir()
    (outside / "part.xml").write_text(mjcf(""))
    (outside / "manifest.json").symlink_to(root / "sub")
    (root / "link").symlink_to(outside)
    (root / "deep").symlink_to(root / "sub/deep")
    (root / "dangling.png").symlink_to(outside / "new.png")
    (root / "files.toml").write_text('[Composition]\nFILES = "../net.onnx"')
    (root / "sub/nested.xml").write_text(mjcf('<include file="link/part.xml"/>'))
    monkeypatch.setenv("HOME", str(outside))
    monkeypatch.chdir(root)
    return Folder(root, allow_python=False)


@pytest.mark.parametrize(
    "request_",
    [
        {"out": "../served-not/build"},
        {"out": "link/build"},
        {"out": "new/../link/build"},
        {"out": "~/build"},
        {"plot": "dangling.png"},
        {"write": "link/tuned.toml"},
        {"path": "link/manifest.json"},
        {"key": "link/key.pem"},
        {"key": ["key.pem", "../key.pem"]},
        {"robot": "link/part.xml"},
        {"policy": "../net.onnx"},
        {"options": "link/options.toml"},
        {"options": "files.toml"},
        {"options": {"composition": {"files": ["~/net.onnx"]}}},
    ],
    ids=str,
)
def test_a_path_that_leads_outside_is_refused(request_, folder):
    with pytest.raises(JaxilityError, match="leads outside"):
        folder.admit(request_)


@pytest.mark.parametrize("link", ["build", "build/cartpole"])
def test_the_default_folder_cannot_lead_outside(link, folder):
    (folder.root / link).parent.mkdir(exist_ok=True)
    (folder.root / link).symlink_to(folder.root / "link")
    with pytest.raises(JaxilityError, match="leads outside"):
        folder.admit({"out": None})


@pytest.mark.parametrize(
    "text",
    [
        mjcf('<include file="../served-not/part.xml"/>'),
        mjcf('<worldbody><include file="sub/nested.xml"/></worldbody>'),
        mjcf('<asset><model name="a" file="sub/nested.xml"/></asset>'),
        mesh("link/a.stl"),
        mesh("..\\a.stl"),
        mesh("deep/../../a.stl"),
        mesh("a.stl", 'meshdir=".."'),
        mesh("served/a.stl", 'assetdir=".." strippath="true"'),
    ],
)
def test_an_mjcf_cannot_reach_outside(text, folder):
    (folder.root / "robot.xml").write_text(text)
    with pytest.raises(JaxilityError, match=r"leads outside|cannot tell what MuJoCo would open"):
        folder.admit({"robot": "robot.xml"})


@pytest.mark.parametrize(
    "request_",
    [
        {"robot": "cart.PY:robot"},
        {"policy": "net.py:policy/"},
        {"actions": "net.py:policy"},
        *({name: "study.py:f"} for name in ("loss", "scenarios", "sample", "failed")),
        {"rebuild": True, "key": ["key.pem"]},
    ],
    ids=str,
)
def test_code_runs_only_with_the_flag(request_, folder):
    with pytest.raises(JaxilityError, match="--allow-python"):
        folder.admit(request_)
    Folder(folder.root, allow_python=True).admit(request_)


def test_paths_that_stay_inside_are_admitted(folder):
    (folder.root / "sub/robot.xml").write_text(mesh("a.stl", 'meshdir="../meshes"'))
    request = {"robot": "sub/robot.xml", "out": "deep/new", "key": str(folder.root / "key.pem")}
    folder.admit(request | {"path": ".", "options": {"composition": {"files": ["net.onnx"]}}})
    with pytest.raises(JaxilityError, match="must be a subfolder"):
        folder.admit({"out": "sub/.."})


def test_without_fastmcp_the_command_names_it(monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert main(["mcp"]) == 1
    assert capsys.readouterr() == (
        "",
        "jaxility: error: the server needs the `mcp` extra: pip install fastmcp\n",
    )
