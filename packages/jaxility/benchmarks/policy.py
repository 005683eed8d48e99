"""A 13-64-64-4 tanh network as a build's C policy, against LiteRT's invoke.

uv run --with ai-edge-litert --with litert-converter python packages/jaxility/benchmarks/policy.py
"""

import ctypes
import itertools
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from litert_converter import converter_api_ext as converter
from litert_converter.mlir import ir, passmanager

import jaxility
from jaxility.targets._host import find_target
from jaxility.targets._toolchain import find_toolchain

CALLS, ROUNDS = 5000, 101
RNG = np.random.default_rng(0)
LAYERS = [
    (RNG.normal(size=(m, n)).astype("f") / m**0.5, RNG.normal(size=n).astype("f") / 10)
    for m, n in itertools.pairwise((13, 64, 64, 4))
]
REPEAT = """
void repeat(int (*call)(void *, void *, void *), void *a, void *b, void *c, int count) {
    while (count--) call(a, b, c);
}
"""


def network(x: Any) -> Any:
    for weights, bias in LAYERS[:-1]:
        x = jnp.tanh(x @ weights + bias)
    return x @ LAYERS[-1][0] + LAYERS[-1][1]


def in_litert(function: Callable[[Any], Any]) -> Interpreter:
    exported = jax.export.export(jax.jit(function))(jax.ShapeDtypeStruct((1, 13), np.float32))
    with ir.Context() as context:
        converter.prepare_mlir_context(context)
        module = ir.Module.parse(exported.mlir_module())
        converter.set_signature(module.operation, "serving_default", ["x"], ["u"])
        passes = passmanager.PassManager()
        converter.run_convert_to_tfl_passes(module, passes, converter.ConvertToTFLConfig())
        model = converter.export_flatbuffer_to_bytes(module.operation)
    interpreter = Interpreter(model_content=model, num_threads=1)
    interpreter.allocate_tensors()
    return interpreter


def invoked(interpreter: Interpreter, x: Any) -> Any:
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x[None])
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]


def main(folder: Path) -> None:
    artifact = jaxility.build(
        "quadrotor", policy=network, composition=jaxility.Composition(), out=folder / "build"
    )
    controller, litert, empty = artifact.load(), in_litert(network), in_litert(jnp.abs)
    points = RNG.normal(size=(1000, 13)).astype(np.float32)
    expected = np.asarray(jax.vmap(network)(points))
    for name, run in (("C", controller.evaluate_policy), ("LiteRT", lambda x: invoked(litert, x))):
        error = np.abs([run(x) for x in points] - expected).max()
        print(f"{name} differs from JAX by at most {error:.1e}")

    (folder / "repeat.c").write_text(REPEAT)
    compiler = find_toolchain(find_target("host"))
    compiler.run(["cc", "-O2", "-shared", "repeat.c", "-o", "repeat.so"], folder)
    repeat = ctypes.CDLL(str(folder / "repeat.so")).repeat
    library = ctypes.PyDLL(str(artifact.path / artifact.manifest.binaries.library))
    workspace, action = np.zeros(library.quadrotor_workspace_size() + 64, "B"), np.zeros(4, "f")
    aligned = workspace[-workspace.ctypes.data % 64 :]
    arguments = [ctypes.c_void_p(array.ctypes.data) for array in (aligned, points[-1], action)]
    library.quadrotor_init(arguments[0])
    call = library.quadrotor_evaluate_policy

    timers = {
        "C policy, called from C": lambda: timeit.timeit(
            lambda: repeat(call, *arguments, CALLS), number=1
        ),
        "C policy, called from Python": lambda: timeit.timeit(
            lambda: call(*arguments), number=CALLS
        ),
        "LiteRT's invoke, from Python": lambda: timeit.timeit(litert.invoke, number=CALLS),
        "the same, on a model of one abs": lambda: timeit.timeit(empty.invoke, number=CALLS),
    }
    rounds = [[timer() / CALLS * 1e6 for timer in timers.values()] for _ in range(ROUNDS)]
    np.testing.assert_allclose(action, expected[-1], atol=1e-5)
    ours, bound, theirs, overhead = medians = np.median(rounds, axis=0)
    for name, median in zip(timers, medians, strict=True):
        print(f"{name:<32} {median:.2f} µs")
    print(
        f"LiteRT takes {theirs / ours:.1f}× as long; {theirs / bound:.1f}× with both from Python; "
        f"{(theirs - overhead) / ours:.1f}× less the empty model's time"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
