"""The real models against `transformers`. Run by `nox -s jixp_pretrained`; pytest alone skips
this file, because it needs PyTorch and downloads about 1.5 GB."""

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
from PIL import Image, ImageDraw
from safetensors.flax import save_file
from safetensors.torch import load_file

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
    in_mlx = getattr(program.module("mlx"), name)(to_mlx(params), mx.array(tokens[:, :16]))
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


def to_mlx(tree):
    return jax.tree.map(lambda leaf: mx.array(np.asarray(leaf)), tree)


def test_smollm2_decodes_the_tokens_of_transformers_at_256_of_context(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "smollm2")
    script = runpy.run_path(str(EXAMPLES / "smollm2/generate.py"))
    params, (model, tokenizer) = script["load"](), reference(script["REPO"])
    prompt = tokenizer(TEXT + "\n\n" + TEXT, return_tensors="pt").input_ids[:, :256]
    expected = model.generate(prompt, max_new_tokens=32, do_sample=False)[0, 256:].tolist()

    def greedy(module, params, array, prompt, count):
        tokens, cache = [], module.init_smollm2_cache((len(prompt) + count,))
        for _ in range(count):
            logits, cache = module.decode_smollm2(params, array(tokens[-1:] or prompt), cache)
            tokens.append(logits[-1].argmax().item())
        return tokens

    assert greedy(script["smollm2"], params, np.array, prompt[0].tolist(), 32) == expected
    twin = jixp.compile_file(EXAMPLES / "smollm2/smollm2.jixp").module("mlx")
    assert greedy(twin, to_mlx(params), mx.array, prompt[0].tolist(), 8) == expected[:8]


@pytest.fixture
def picture(tmp_path):
    """A flag of three stripes, on a pole against the sky."""
    image = Image.new("RGB", (224, 224), "skyblue")
    draw = ImageDraw.Draw(image)
    draw.rectangle((60, 20, 64, 224), "silver")
    for i, colour in enumerate(["red", "white", "navy"]):
        draw.rectangle((65, 25 + 22 * i, 170, 47 + 22 * i), colour)
    image.save(tmp_path / "flag.png")
    return tmp_path / "flag.png"


@pytest.mark.parametrize("name", ["resnet", "vit"])
def test_vision_models_match_transformers(name, picture, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / name)
    script = runpy.run_path(str(EXAMPLES / name / "classify.py"))
    repo, program = script["REPO"], jixp.compile_file(EXAMPLES / name / f"{name}.jixp")
    model = transformers.AutoModelForImageClassification.from_pretrained(repo).eval()
    assert program.counts[name] == model.num_parameters()

    drawn = np.asarray(Image.open(picture), np.float32) / 127.5 - 1
    pixels = np.stack([drawn, np.random.default_rng(0).normal(size=drawn.shape).astype("f4")])
    with torch.no_grad():
        expected = model(torch.from_numpy(pixels).permute(0, 3, 1, 2)).logits.numpy()
    twin = program.module("mlx")
    tensors = mx.load(script["pretrained"].hf_hub_download(repo, "model.safetensors"))
    if name == "resnet":
        params, state = twin.import_resnet(tensors)
        in_mlx, _ = twin.resnet(params, mx.array(pixels[:1]), state)
    else:
        in_mlx = twin.vit(twin.import_vit(tensors), mx.array(pixels[:1]))
    for target, logits in (("jax", script["load"]()(pixels)), ("mlx", in_mlx)):
        error = np.abs(np.asarray(logits) - expected[: len(logits)]).max()
        print(f"\n{repo} {target}: largest difference {error:.1e}")
        assert error < 1e-3

    command = [sys.executable, EXAMPLES / name / "classify.py", picture]
    written = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    print(written)
    assert model.config.id2label[expected[0].argmax()] in written


def test_a_training_step_of_resnet_leaves_the_statistics_that_pytorch_does(tmp_path):
    """They go back into PyTorch's model by name, through a file."""
    resnet = jixp.compile_file(EXAMPLES / "resnet/resnet.jixp").module()
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    params, state = resnet.import_resnet(
        {k: v.numpy().copy() for k, v in model.state_dict().items()}
    )
    pixels = np.random.default_rng(0).normal(size=(4, 64, 96, 3)).astype("f4")
    _, state = resnet.resnet(params, pixels, state, train=True)
    model.train()(torch.from_numpy(pixels).permute(0, 3, 1, 2))

    save_file(resnet.export_resnet(params, state), tmp_path / "model.safetensors")
    expected = {k: v for k, v in model.state_dict().items() if "num_batches" not in k}
    torch.testing.assert_close(
        load_file(tmp_path / "model.safetensors"), expected, rtol=1e-3, atol=1e-3
    )


def test_the_mixture_of_experts_opens_as_mixtral(tmp_path):
    moe = jixp.compile_file(EXAMPLES / "moe/moe.jixp").module()
    params = moe.init_moe(jax.random.key(0))
    sizes = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128}
    heads = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    transformers.MixtralConfig(**sizes, **heads, rope_theta=10_000.0).save_pretrained(tmp_path)
    save_file(moe.export_moe(params), tmp_path / "model.safetensors")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)

    tokens = np.array([*TEXT.encode()[:200]]).reshape(2, 100)
    with torch.no_grad():
        expected = model.eval()(torch.from_numpy(tokens)).logits.numpy()
    error = np.abs(moe.moe(params, tokens, moe.init_moe_state())[0] - expected).max()
    print(f"\nMixtral: largest difference {error:.1e}")
    assert error < 1e-4
