"""Exporting without its extras. `nox -s export` tests it with them."""

import importlib.util

import jax.numpy as jnp
import pytest

import jaxility


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("net.onnx", "pip install onnx onnxruntime$"),
        ("net.TFLite", "pip install litert-converter pydantic ai-edge-litert$"),
        ("net.pte", "pip install onnx executorch$"),
        ("net.pt", r"\.onnx for ONNX, \.tflite for LiteRT, \.pte for ExecuTorch"),
    ],
)
def test_the_error_says_what_to_do(name, message, monkeypatch, tmp_path):
    export = jaxility.policy.export
    importlib.import_module("jaxility.policy._traced")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(jaxility.JaxilityError, match=message):
        export(jnp.tanh, [0, 0], out=tmp_path / name)
