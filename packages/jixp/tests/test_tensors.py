"""Parameters by name, in PyTorch's layout, and through safetensors files."""

import jax
import numpy as np
import pytest
from safetensors.flax import load_file, save_file

SOURCE = """
(define unit (chain (conv 2 2 [3 1] #:bias #:name conv) (batchnorm 2 #:name norm) relu))
(define net #:export (chain
  (unit #:name stem)
  (repeat 2 #:scan #:name stack #:from 1 (repeat 2 unit))
  (patches 2 4 1)
  (pos-embedding 9 4 #:name [where])
  (experts 4 2 1 #:balance #:name moe (layer mine 4 4 (param w [4 4]) (@ x w)))
  (outputs (value (mlp 4 [3] 1 #:name [hidden out])) (policy (attention 4 1) (rmsnorm 4)))))
"""


@pytest.fixture
def exported(both):
    net = both(SOURCE)
    rng = np.random.default_rng(1)
    state = jax.tree.map(lambda a: rng.random(a.shape, "f4"), net.jax.init_net_state())
    state[4]["balance"] *= 0  # It is an output, and no part of a checkpoint.
    return net, state, net.call("export_net", net.params, state)


def test_names_and_layouts(exported):
    net, state, tensors = exported
    fields = ["conv.weight", "conv.bias", "norm.weight", "norm.bias"]
    fields += ["norm.running_mean", "norm.running_var"]
    units = ["stem", "stack.1.0", "stack.1.1", "stack.2.0", "stack.2.1"]
    assert set(tensors) == {
        *(f"{unit}.{field}" for unit in units for field in fields),
        *("2.weight", "where", "moe.gate.weight", "moe.experts.0.w", "moe.experts.1.w"),
        *("hidden.weight", "out.weight", "policy.1.weight"),
        *(f"policy.0.{name}_proj.weight" for name in "qkvo"),
    }
    p = net.params
    for name, expected in {
        "stack.2.0.conv.weight": np.einsum("hwio->oihw", p[1][0][0]["w"][1]),
        "stack.1.1.norm.running_var": state[1][1][1]["var"][0],
        "hidden.weight": p[5]["value"][0]["w"].T,
        "moe.experts.1.w": p[4]["experts"]["w"][1],
    }.items():
        np.testing.assert_array_equal(tensors[name], expected)


def test_a_file_from_either_target_opens_in_the_other(exported, tmp_path):
    (net, state, _), path = exported, str(tmp_path / "net.safetensors")
    save_file(net.jax.export_net(net.params, state), path)
    net.assert_close(net.mlx.import_net(net.mx.load(path)), (net.params, state))
    net.mx.save_safetensors(
        path + "2.safetensors", net.mlx.export_net(*net.to_mlx((net.params, state)))
    )
    net.assert_close(net.jax.import_net(load_file(path + "2.safetensors")), (net.params, state))


def test_a_checkpoint_must_fit(exported):
    net, state, tensors = exported
    as_torch_has_it = {
        "where": tensors["where"][None],
        "stem.norm.num_batches_tracked": np.ones(()),
    }
    net.assert_close(net.call("import_net", tensors | as_torch_has_it), (net.params, state))
    net.raises("no place, such as .'extra'", "import_net", tensors | {"extra": np.ones(1)})
    turned = {"hidden.weight": tensors["hidden.weight"].T}
    net.raises(r"'hidden.weight' to be \(3, 4\), got \(4, 3\)", "import_net", tensors | turned)
    del tensors["stack.2.1.conv.bias"]
    net.raises("lack 'stack.2.1.conv.bias'", "import_net", tensors)
