"""The text of generated modules, and the summary."""

import ast
import builtins
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import jax
import numpy as np
import pytest

from jixp import JixpError, compile_file, compile_source

ROOT = Path(__file__).parents[3]
GPT = compile_file(ROOT / "examples/jixp/gpt/gpt.jixp")
LONG = "a-very-long-name-" + "x" * 30
AWKWARD = f"""
(let-dim class 4 {LONG}1 2147483647 {LONG}2 1 größe 2)
(define init (chain (layernorm 4) (residual (mlp 4 [{"4 " * 40}] 4 #:activation relu2 #:bias))))
(define {LONG}1 (repeat 2 #:scan #:remat init (attention 4 2 #:rope #:rope-theta 1.2345678e20)))
(define {LONG}2 (chain (repeat 2 {LONG}1 #:scan #:remat) (repeat 2 {LONG}1 #:remat)))
(define {"模" * 24} (repeat 1 #:scan (residual {LONG}1)))
(define layer-params (rmsnorm 4 #:no-scale))
(define mlp (repeat 2 layer-params))
(define a10 mlp) (define a9 mlp) (define a09 mlp) (define Big mlp) (define GPT mlp) (define A mlp)
(define tied (chain (chain (embedding 3 4) (tied-head)) (mlp 3 [] 4)))
(define bare (chain (rmsnorm 4) (layernorm 4)))
(define model (chain (mlp 4 [] 4) {LONG}2 {"模" * 24} A bare))"""

SPATIAL = """(define net #:export (outputs
  (a (groupnorm 4 2) relu2 (pool mean 2) (flatten image))
  (b (repeat 2 #:scan (batchnorm 4) (dropout 0.5)) (patches 4 4 2) (pool last seq #:mask keep))
  (c (input ids) (embedding 3 4 #:mask real) (recur h 4 #:reverse (sum identity (input h))))))"""


@pytest.fixture
def modules(random_program, random_composition):
    sources = [AWKWARD, "(define a (mlp 1 [] 1))", "(define a (rmsnorm 1 #:no-scale))"]
    sources += [random_program(seed).source for seed in range(40)]
    sources += [random_composition(seed).source for seed in range(30)]
    sources += [path.read_text("utf-8") for path in sorted(ROOT.glob("examples/jixp/*/*.jixp"))]
    sources.append(SPATIAL)
    programs = [compile_source(source, f'"""\\\n{LONG}.jixp') for source in sources]
    return [program.python(target) for program in programs for target in ("jax", "mlx")]


@pytest.mark.parametrize("config", [["--isolated"], ["--config", str(ROOT / "pyproject.toml")]])
def test_output_passes_ruff(modules, tmp_path, config):
    for i, text in enumerate(modules):
        (tmp_path / f"m{i}.py").write_text(text, "utf-8")
    for task in (["check"], ["format", "--diff"]):
        ruff = [sys.executable, "-m", "ruff", *task, *config, "--no-cache", tmp_path]
        done = subprocess.run(ruff, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[:3000]


def test_modules_import_their_framework_alone_and_hold_no_dead_function(modules):
    for text in modules:
        assert set(re.findall(r"^(?:import|from) (\w+)", text, re.M)) in ({"jax"}, {"mlx"})
        functions = re.findall(r"^def (\w+)", text, re.M)
        assert len(set(functions)) == len(functions)
        words = Counter(re.findall(r"\w+", text))
        assert all(words[name] > 1 for name in functions)


def test_no_definition_can_hide_a_name_that_generated_code_needs(modules):
    needed = set()
    for text in modules:
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Name) and hasattr(builtins, node.id):
                needed.add(node.id)
            elif isinstance(node, ast.alias):
                needed.add(node.asname or node.name.partition(".")[0])
    assert {"jax", "mx", "range"} <= needed
    for name in needed:
        with pytest.raises(JixpError, match="would hide"):
            compile_source(f"(define {name} (layernorm 2))")


def test_awkward_names_run():
    module = compile_source(AWKWARD).module()
    assert (module.DIMS["class"], module.DIMS["größe"]) == (4, 2)
    params = jax.eval_shape(module.init_model, jax.random.key(0))
    assert jax.eval_shape(module.model, params, np.ones((3, 4))).shape == (3, 4)


@pytest.mark.slow
def test_the_deepest_model_allowed_can_be_differentiated():
    nested = "".join(f"(define b{i + 1} (repeat 1 b{i} #:scan))" for i in range(15))
    module = compile_source("(define b0 (chain (layernorm 2)))" + nested).module()
    params = jax.eval_shape(module.init_b15, jax.random.key(0))
    grads = jax.eval_shape(jax.grad(lambda p: module.b15(p, np.ones(2)).sum()), params)
    assert grads[0]["scale"].shape == (1,) * 15 + (2,)


def test_the_shape_of_a_module():
    module, text = GPT.module(), GPT.python()
    assert module.__all__ == ["block", "gpt", "init_block", "init_gpt"]
    assert module.DIMS == {"vocab": 256, "d": 128, "heads": 8, "layers": 4, "block_size": 512}
    assert '    for i in range(4):\n        x = _named(f"{i}", block, params[i], x)\n' in text
    assert '    x = _named("repeat", _gpt_layer2, params[2], x)\n' in text
    assert re.findall(r"@jax.jit\ndef (\w+)", text) == ["block", "gpt"]
    twin = GPT.python("mlx")
    assert re.findall(r"@mx.compile\ndef (\w+)", twin) == ["block", "gpt"]
    assert re.findall(r"def .*", twin) == re.findall(r"def (?!_named).*", text)
    with pytest.raises(JixpError, match="did you mean `mlx`"):
        GPT.python("MLX")


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("(let-dim d 8 e (* 2 d))", "(let-dim (d 8)) (let-dim (e 16))"),
        ("(let-dim d 8) (define a (mlp d [4d] d))", "(let-dim d 8) (define a (mlp 8 [32] 8))"),
        ("(define half (lambda (n) (/ n 2))) (let-dim d (half 8))", "(let-dim d (* 0.5 8))"),
        ("(define a (residual b b))", "(define a (residual (chain b b)))"),
        ("(define a (repeat 2 #:scan b b))", "(define a (repeat 2 (chain b b) #:scan))"),
    ],
)
def test_two_spellings_of_one_program(short, long):
    first, second = (compile_source(f"(define b (layernorm 2)) {s}") for s in (short, long))
    assert first.python() == second.python()


def test_the_summary_has_one_node_for_each_source_block():
    block, gpt = GPT.summary()["models"]
    assert [child["kind"] for child in block["block"]["children"][0]["children"]] == [
        "layernorm",
        "attention",
    ]
    repeat = gpt["block"]["children"][2]
    (reference,) = repeat["children"]
    assert (repeat["arguments"], repeat["line"]) == ({"count": 4}, 18)
    assert (reference["name"], reference["params"]) == ("block", block["params"])
    assert repeat["params"] == 4 * block["params"]
    assert (gpt["params"], gpt["max_seq"], gpt["block"]["in"]) == (922_368, 512, None)


def test_outputs_grow_with_the_source_and_not_with_the_model():
    fan = "".join(f"(define b{i + 1} (chain {f'b{i} ' * 8}))" for i in range(15))
    program = compile_source("(define b0 (layernorm 2))" + fan)
    assert program.counts["b15"] == 4 * 8**15
    assert len(json.dumps(program.summary())) + len(program.python()) < 60_000


def test_the_explorer_embeds_the_summary_as_text():
    program = compile_source("(define a (layernorm 2))", "<!--<script>\u2028.jixp")
    page = program.explorer()
    embedded = re.search(r'<script id="model" type="application/json">(.*?)</script>', page)[1]
    assert "<" not in embedded
    assert json.loads(embedded) == program.summary()
    assert "default-src 'none'" in page


def test_the_viewers_sample_is_a_current_summary():
    sample = ROOT / "packages/jixp/viewer/src/sample.json"
    assert json.loads(sample.read_text("utf-8")) == GPT.summary()
