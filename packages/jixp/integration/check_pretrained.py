"""The real models against `transformers`. Run by `nox -s jixp_pretrained`; pytest alone skips
this file, because it needs PyTorch and downloads about 1 GB."""

import importlib
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import mlx.core as mx
import numpy as np
import pytest
import torch
import transformers

import jixp

EXAMPLES = Path(__file__).parents[3] / "examples/jixp"
TEXT = (
    "A controller that runs at a kilohertz has one millisecond to read its sensors, solve for "
    "the next torque and send it to the motors. In 1969, the Apollo computer did far less with "
    "2,048 words of memory; naïve code wouldn't have fitted. def step(x, u): return A @ x + B @ u"
    "\n\nThe river rose overnight, and by morning the lower field was a lake. Nobody in the "
    "village could remember water so high, although the miller claimed that his grandmother had "
    "once rowed to church. They moved the sheep uphill, stacked flour in the loft, and waited. "
    "On the third day the wind turned east and the rain stopped. What it left behind was mud, a "
    "drowned fence, and the best crop of barley for forty years. Was it worth the fright?"
)
MODELS = [
    ("gpt2", "openai-community/gpt2"),
    ("smollm2", "HuggingFaceTB/SmolLM2-135M"),
    ("smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct"),
]


def reference(repo):
    model = transformers.AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32)
    return model.eval(), transformers.AutoTokenizer.from_pretrained(repo)


@pytest.mark.parametrize(("name", "repo"), MODELS)
def test_logits_match_transformers(name, repo, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / name)
    params = runpy.run_path(str(EXAMPLES / name / "generate.py"))["load"](repo)
    program = jixp.compile_file(EXAMPLES / name / f"{name}.jixp")
    model, tokenizer = reference(repo)
    assert program.counts[name] == model.num_parameters()

    tokens = tokenizer(TEXT, return_tensors="np").input_ids
    with torch.no_grad():
        expected = model(torch.from_numpy(tokens)).logits.numpy()
    in_jax = getattr(importlib.import_module(name), name)(params, tokens)
    # MLX multiplies slowly on a CPU. By causality, a prefix has the same logits.
    mlx_params = jax.tree.map(lambda leaf: mx.array(np.asarray(leaf)), params)
    in_mlx = getattr(program.module("mlx"), name)(mlx_params, mx.array(tokens[:, :16]))
    for target, logits in (("jax", np.asarray(in_jax)), ("mlx", np.asarray(in_mlx))):
        error = np.abs(logits - expected[:, : logits.shape[1]]).max()
        print(f"\n{repo} {target}: {logits.shape[1]} tokens, largest difference {error:.1e}")
        assert error < 1e-3


def test_gpt2_is_exact_in_float64_where_float32_is_not(monkeypatch):
    """On a repeated passage GPT-2 magnifies rounding past 1e-3, in transformers too."""
    monkeypatch.syspath_prepend(EXAMPLES / "gpt2")
    script = runpy.run_path(str(EXAMPLES / "gpt2/generate.py"))
    params, gpt2 = script["load"](), script["gpt2"].gpt2
    model, tokenizer = reference(script["REPO"])
    tokens = tokenizer(TEXT.partition("\n")[0] * 4, return_tensors="pt").input_ids
    with torch.no_grad():
        single, double = model(tokens).logits.numpy(), model.double()(tokens).logits.numpy()
    with jax.enable_x64():
        wide = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), params)
        error = np.abs(np.asarray(gpt2(wide, tokens.numpy())) - double).max()
    ours, theirs = (np.abs(a - single).max() for a in (gpt2(params, tokens.numpy()), double))
    print(f"\n{tokens.shape[1]} tokens: {error:.1e} in float64, {ours:.1e} in float32")
    print(f"transformers in float32 against itself in float64: {theirs:.1e}")
    assert error < 1e-9


@pytest.mark.parametrize(("name", "repo"), MODELS[:2])
def test_the_script_writes_what_transformers_writes(name, repo):
    prompt = "The capital of France is"
    command = [sys.executable, EXAMPLES / name / "generate.py", prompt, "--tokens", "12"]
    written = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    model, tokenizer = reference(repo)
    inputs = tokenizer(prompt, return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=12, do_sample=False)[0]
    print(f"\n{written}")
    assert written == tokenizer.decode(tokens) + "\n"
