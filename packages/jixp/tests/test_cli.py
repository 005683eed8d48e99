import codecs
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import jixp

EXAMPLES = Path(__file__).parents[3] / "examples/jixp"
SOURCE = "; Größe – naïve\n(let-dim d 4)\n(define net\n  (mlp 2 [d] 1))\n"


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "net.jixp"
    path.write_text(SOURCE, "utf-8")
    return path


def bare_python(*args, **environment):
    """The command in a new process that can import jixp and the standard library alone."""
    environment = os.environ | {"PYTHONPATH": str(Path(jixp.__file__).parents[1]), **environment}
    command = [sys.executable, "-S", "-m", "jixp", *args]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_compile_writes_three_files_and_can_write_them_again(command, source):
    for target in ("jax", "mlx"):
        result = command("compile", "net.jixp", "--viz", "--json", "--target", target)
        assert result == (0, "wrote net.py\nwrote net.model.json\nwrote net.html\n", "")
        assert Path("net.py").read_text() == jixp.compile_file(source).python(target)
    assert json.loads(Path("net.model.json").read_text())["models"][0]["params"] == 12
    assert len(list(Path().iterdir())) == 4


def test_where_the_module_goes(command, source):
    assert command("compile", source, "-o", "a/b.py", "--json")[1].split()[1::2] == [
        "a/b.py",
        "a/b.model.json",
    ]
    assert command("compile", source, "-o", "a")[1] == "wrote a/net.py\n"
    assert command("compile", source, "-o", "new/")[1] == "wrote new/net.py\n"
    assert "ends in .py" in command("compile", source, "-o", source)[2]
    assert "cannot write" in command("compile", source, "-o", source / "x.py")[2]
    assert command("compile", source.rename("my-net.jixp"))[1] == "wrote my_net.py\n"
    assert "would hide jax" in command("compile", Path("my-net.jixp").rename("jax.jixp"))[2]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("random", "would hide random"),
        ("numpy", "would hide numpy"),
        ("class", "could not be imported"),
        ("net-1.5", "could not be imported"),
    ],
)
def test_a_module_gets_a_troublesome_name_only_on_request(command, source, name, message):
    source = source.rename(f"{name}.jixp")
    for args in ([], ["-o", "out/"]):
        assert message in command("compile", source, *args)[2]
    assert list(Path().iterdir()) == [source]
    assert command("compile", source, "-o", f"{name}.py")[0] == 0


def test_two_sources_never_share_a_module(command, source):
    command("compile", source.rename("my-net.jixp"))
    before = Path("my_net.py").read_bytes()
    Path("my_net.jixp").write_text("(define other (layernorm 3))")
    assert "both my_net.jixp and my-net.jixp" in command("compile", "my_net.jixp")[2]
    assert Path("my_net.py").read_bytes() == before


def test_compiling_needs_only_the_standard_library_and_is_deterministic(tmp_path):
    for seed in "12":
        args = ("compile", EXAMPLES / "lm/lm.jixp", "--viz", "--json", "-o", f"{tmp_path}/{seed}/")
        assert bare_python(*args, PYTHONHASHSEED=seed).returncode == 0
    first, second = ({p.name: p.read_bytes() for p in (tmp_path / s).iterdir()} for s in "12")
    assert len(first) == 3
    assert first == second


@pytest.mark.parametrize("name", ["net.py", "net.html", "net.model.json"])
@pytest.mark.parametrize("content", [b"mine = 1\n", b"", b"\xff\x00\x81"])
def test_a_file_of_the_users_is_never_overwritten(command, source, name, content):
    Path(name).write_bytes(content)
    status, out, err = command("compile", source, "--viz", "--json")
    assert (status, out) == (1, "")
    assert "was not written by jixp" in err
    assert Path(name).read_bytes() == content
    assert {path.name for path in Path().iterdir()} == {"net.jixp", name}


def test_edits_to_a_module_are_kept_but_new_line_ends_are_not_edits(command, source):
    command("compile", source)
    module = Path("net.py")
    module.write_bytes(module.read_bytes().replace(b"\n", b"\r\n"))
    assert command("compile", source)[0] == 0
    module.write_text(module.read_text() + "mine = 1\n")
    assert "was edited" in command("compile", source)[2]
    assert module.read_text().endswith("mine = 1\n")


def test_a_faulty_source_leaves_the_old_module(command, source):
    command("compile", source)
    before = Path("net.py").read_bytes()
    source.write_text("(define net (mlp 2 [q] 1))")
    status, _, err = command("compile", "net.jixp")
    assert (status, err.splitlines()[0]) == (1, "net.jixp:1:21: error: unknown name `q`")
    assert Path("net.py").read_bytes() == before


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + SOURCE.encode(),
        SOURCE.replace("\n", "\r\n").encode(),
        SOURCE.replace("\n", "\r").encode(),
        SOURCE.replace(" ", "\t").encode(),
        SOURCE.replace(" ", "\xa0").encode() + b"\x1a",
        *(SOURCE.encode(name) for name in ("utf-16", "utf-16-be", "utf-32", "cp1252")),
    ],
    ids=range(9),
)
def test_files_compile_alike_however_they_were_saved(source, content):
    clean = jixp.compile_file(source)
    source.write_bytes(content)
    saved = jixp.compile_file(source)
    assert (saved.python(), saved.summary()) == (clean.python(), clean.summary())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_name_keeps_its_letters_however_it_was_saved(source, encoding):
    source.write_bytes("(define größe\xa0(mlp 2 [] 1))".encode(encoding))
    assert "def größe(" in jixp.compile_file(source).python()


@pytest.mark.parametrize("verb", ["compile", "run", "check"])
def test_unreadable_input_is_one_clear_error(command, verb):
    Path("big").write_bytes(b" " * (2**20 + 1))
    Path("binary").write_bytes(bytes(range(1, 256)))
    messages = {"none": "No such file", ".": "cannot read", "big": "1 MiB", "binary": "unexpected"}
    for file, message in messages.items():
        status, _, err = command(verb, file)
        assert status == 1
        assert message in err


@pytest.mark.parametrize("args", [[], ["compile"], ["check", "f", "--seq", "0"]])
def test_usage_errors_exit_2(command, args):
    with pytest.raises(SystemExit, match="2"):
        command(*args)


def test_run_prints_values_until_a_fault(command):
    Path("p.jixp").write_text("(define x 5) (* x 24) (/ 7 2) (< 1 2) '(a [b])\n(oops)")
    status, out, err = command("run", "p.jixp")
    assert (status, out) == (1, "120\n3.5\n#t\n(a [b])\n")
    assert err.startswith("p.jixp:2:2: error: unknown name `oops`")


@pytest.mark.parametrize("options", ["", "#:scan", "#:scan #:remat"])
def test_check_counts_gpt2_without_allocating_it(command, options):
    Path("gpt2.jixp").write_text(
        (EXAMPLES / "gpt2/gpt2.jixp").read_text().replace("#:scan", options)
    )
    before = sum(array.nbytes for array in jax.live_arrays())
    status, out, _ = command("check", "gpt2.jixp", "--json", "--batch", 2, "--seq", 100)
    assert sum(array.nbytes for array in jax.live_arrays()) - before < 1000
    d, seq = 768, 100
    multiply_adds = 12 * (12 * d * d + 2 * seq * d) + d * 50257  # for each token
    assert status == 0
    assert json.loads(out)["models"][-1] == {
        "name": "gpt2",
        "input": [2, 100],
        "output": [2, 100, 50257],
        "params": 124_439_808,
        "param_bytes": 4 * 124_439_808,
        "flops": 2 * multiply_adds * 2 * seq,
    }


def test_check_counts_convolutions_and_names_inputs_and_outputs(command):
    Path("f").write_text("""(define f (outputs
        (a (conv 4 6 3 #:stride 2 #:groups 2) (batchnorm 6))
        (b (input goal 5) (mlp 5 [] 2))))""")
    (model,) = json.loads(command("check", "f", "--json", "--image", 9)[1])["models"]
    assert model["input"] == {"x": [1, 9, 9, 4], "goal": [1, 5]}
    assert model["output"] == {"a": [1, 5, 5, 6], "b": [1, 2]}
    assert model["flops"] == 2 * (5 * 5 * 6 * 3 * 3 * 2 + 5 * 2)
    Path("f").write_text("(define f (patches 1 2 4))")
    assert "choose sizes with" in command("check", "f", "--image", 9)[2]


def test_check_handles_a_model_larger_than_any_memory(command):
    Path("f").write_text("(define f (repeat 1000 #:scan (repeat 1000 #:scan (mlp 5000 [] 5000))))")
    out = command("check", "f")[1]
    assert "f: (1, 5000) -> (1, 5000)" in out
    assert "100 TB" in out
    assert "50 TFLOP" in out


def test_check_rounds_up_into_the_next_unit(command):
    Path("f").write_text("(define f (rmsnorm 249999))")
    assert " 1 MB" in command("check", "f")[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(4, 1)", "(4, 2)", "parameter count"),
        ('return x @ params[1]["w"]', "return x", "output shape"),
    ],
)
def test_check_catches_a_module_that_breaks_the_promise(
    command, source, monkeypatch, old, new, message
):
    text = jixp.compile_file(source).python().replace(old, new)
    monkeypatch.setattr(jixp.Program, "python", lambda self, target: text)
    status, _, err = command("check", source)
    assert status == 1
    assert message in err


def test_what_check_refuses(command, source):
    assert "has 512 rows" in command("check", EXAMPLES / "gpt/gpt.jixp", "--seq", 513)[2]
    Path("deep").write_text("(define f (repeat 1000000 (layernorm 2)))")
    assert "add #:scan" in command("check", "deep")[2]
    done = bare_python("check", source)
    assert done.returncode == 1
    assert done.stderr.startswith("jixp: error: check needs jax")
