"""Layers of one's own, against the same formulas in NumPy."""

import jax
import numpy as np
import pytest
from scipy.special import softmax

import jixp

X = np.random.default_rng(0).normal(size=(3, 3, 4)).astype("f4")
LONG = " ".join(f"(* {i} (sin (+ x (- {i}))))" for i in range(12))


@pytest.mark.parametrize(
    ("shapes", "body", "expected"),
    [
        ("4 4", "(- x (- 1 x) (/ x (* 2 (exp x)) 3))", lambda x: x - (1 - x) - x / np.exp(x) / 6),
        ("4 4", "(* (- (+ x 1)) (- -2) (/ 1 4) (sqrt 4))", lambda x: -(x + 1)),
        (
            "4 4",
            "(max (min x 0.5 (cos x)) -0.5)",
            lambda x: np.minimum(x, np.cos(x)).clip(-0.5, 0.5),
        ),
        (
            "4 1",
            "(log (+ (sum (abs x)) (mean (square x))))",
            lambda x: np.log((abs(x) + x * x / 4).sum(-1, keepdims=True)),
        ),
        ("4 4", f"(+ {LONG})", lambda x: sum(i * np.sin(x - i) for i in range(12))),
        ("4 4", "(if (< 2 1) x (exp x))", np.exp),
        (
            "4 5",
            "(param p [3]) (concat (slice x 1 3) p)",
            lambda x, p: np.dstack([x[..., 1:3], np.tile(p, (3, 3, 1))]),
        ),
        ("4 2", "(param p [2]) (exp p)", lambda x, p: np.tile(np.exp(p), (3, 3, 1))),
        (
            "4 2",
            "(param a [4 3]) (param b [3 2]) (param s []) (* s (@ x a b))",
            lambda x, a, b, s: s * x @ a @ b,
        ),
        ("[3 4] [2 4]", "(param p [2 3]) (@ p x)", lambda x, p: p @ x),
        (
            "[_ 4] [_ 4]",
            "(param p [1 4]) (concat-rows p x)",
            lambda x, p: np.hstack([np.tile(p, (3, 1, 1)), x]),
        ),
        (
            "[_ 4] [_ 4]",
            "(define s (@ x (transpose x))) (@ (softmax s) x)",
            lambda x: softmax(x @ x.mT, -1) @ x,
        ),
    ],
)
def test_formulas(both, shapes, body, expected):
    net = both(f"(define net (layer mine {shapes} {body}))")
    net.assert_close(net(X), expected(X, **net.params))
    assert max(map(len, net.program.python().splitlines())) <= 88


def test_a_named_input_belongs_to_its_example(both):
    net = both("(define net (layer film 4 4 (input goal 2) (param w [2 4]) (* x (@ goal w))))")
    goal = X[0, :, :2]
    net.assert_close(net(X, goal), X * (goal @ net.params["w"])[:, None])


def test_parameters_start_as_declared_and_are_summarised():
    program = jixp.compile_source("""(define wide (lambda (d) (layer mine d d
        (param w [d d]) (param b [d]) (param g [d] #:fill -2) (param t [d d] #:std 0.5)
        (+ (* g (@ x w t)) b)))) (define net (wide 100))""")
    params = jax.jit(program.module().init_net)(jax.random.key(0, impl="unsafe_rbg"))
    assert (params["w"].std(), params["t"].std()) == pytest.approx((0.1, 0.5), rel=0.03)
    assert (set(params["b"].tolist()), set(params["g"].tolist())) == ({0}, {-2})
    node = program.summary()["models"][0]["block"]
    assert (node["kind"], node["label"], node["params"]) == ("layer", "mine", 20_200)
    assert node["parameters"] == {name: list(array.shape) for name, array in params.items()}
