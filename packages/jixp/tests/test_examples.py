"""The examples and the manual, run as a reader would run them."""

import gzip
import http.server
import re
import runpy
import struct
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import jixp

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples/jixp"


@pytest.fixture
def train(monkeypatch, capsys, tmp_path):
    def run(name, *args):
        monkeypatch.syspath_prepend(EXAMPLES / name)
        monkeypatch.setattr(sys, "argv", ["train.py", *map(str, args)])
        runpy.run_path(str(EXAMPLES / name / "train.py"), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield run
    for name, module in list(sys.modules.items()):
        if name == "common" or str(vars(module).get("__file__")).startswith(str(EXAMPLES)):
            del sys.modules[name]


@pytest.fixture
def url(tmp_path):
    """The address of a server for `tmp_path`."""
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["xor", "mnist", "lm", "gpt", "gpt2", "smollm2"])
def test_committed_modules_are_current(name):
    source = EXAMPLES / name / f"{name}.jixp"
    assert source.with_suffix(".py").read_text("utf-8") == jixp.compile_file(source).python()


@pytest.mark.parametrize("source", sorted(EXAMPLES.glob("*/*.jixp")), ids=lambda path: path.stem)
def test_each_model_is_at_most_thirty_lines(source):
    assert len(source.read_text("utf-8").splitlines()) <= 30
    assert jixp.compile_file(source).counts


@pytest.mark.parametrize(
    ("name", "count"),
    [("gpt2", 124_439_808), ("smollm2", 134_515_008), ("resnet", 25_557_032), ("vit", 86_567_656)],
)
def test_the_real_models_have_their_published_sizes(name, count):
    assert jixp.compile_file(EXAMPLES / name / f"{name}.jixp").counts[name] == count


def test_xor(train):
    assert train("xor").endswith("loss 0.000000\npredictions: [0.0, 1.0, 1.0, 0.0]\n")


def test_mnist_learns_from_a_folder_a_download_and_the_cache(train, tmp_path, url):
    rng = np.random.default_rng(0)
    patterns = rng.random((10, 28, 28)) < 0.2
    for split, count in (("train", 512), ("t10k", 128)):
        labels = rng.integers(10, size=count)
        images = 150 * patterns[labels] + rng.integers(100, size=(count, 28, 28))
        for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            content = gzip.compress(header + array.astype(np.uint8).tobytes())
            (tmp_path / f"{split}-{kind}-ubyte.gz").write_bytes(content)
    out = train("mnist", "--data", tmp_path)
    assert float(re.findall(r"test accuracy ([\d.]+)%", out)[2]) > 90
    assert train("mnist", "--data", url) == out

    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(b"not gzip")
    assert train("mnist", "--data", url) == out
    with pytest.raises(SystemExit, match="not a whole IDX file"):
        train("mnist", "--data", tmp_path)


@pytest.mark.parametrize("name", ["lm", "gpt", "moe", "gru"])
@pytest.mark.slow
def test_language_models_learn_a_text(train, tmp_path, url, name):
    (tmp_path / "text").write_text("a robot arm\n" * 100)
    data = f"{url}/text" if name == "lm" else tmp_path / "text"
    out = train(name, "--data", data, "--steps", 50, "--batch", 4, "--seq", 12, "--sample", 40)
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", out)]
    assert losses[0] > 4
    assert losses[-1] < 1
    assert "robot" in out


@pytest.mark.slow
def test_the_encoder_and_decoder_learn_to_reverse(train):
    assert float(re.search(r"reversed ([\d.]+)%", train("seq2seq"))[1]) > 95


def test_missing_or_short_data_is_a_clear_error(train, tmp_path):
    with pytest.raises(SystemExit, match="Name a local copy with --data"):
        train("lm", "--data", tmp_path / "none")
    (tmp_path / "short").write_text("hello")
    with pytest.raises(SystemExit, match="has 5 bytes"):
        train("lm", "--data", tmp_path / "short")


@pytest.mark.parametrize(
    "page",
    [
        "packages/jixp/README.md",
        "docs/jixp/guide.md",
        "docs/jixp/reference.md",
        pytest.param("docs/jixp/composing.md", marks=pytest.mark.slow),
    ],
)
def test_the_manual_runs(page, mx):
    blocks = re.findall(
        r"```(python|lisp).*?\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL
    )
    assert blocks
    names = {"__name__": "example"}
    for language, text in blocks:
        if language == "python":
            exec(compile(text, page, "exec"), names)
        else:
            jixp.compile_source(text)
