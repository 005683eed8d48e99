"""What cannot be lowered, each with a way round."""

from jaxility.lowering._registry import Category

Category("random numbers").refuse(
    [
        *("random_seed", "random_split", "random_fold_in", "random_bits", "random_gamma"),
        *("random_wrap", "random_unwrap", "random_clone", "rng_bit_generator", "rng_uniform"),
        "threefry2x32",
    ],
    "Draw random numbers outside the function, and pass them in as parameters. Make networks "
    "outside it too, and put them in inference mode.",
)
_OUTSIDE = Category("outside JAX")
_OUTSIDE.refuse(
    ["pure_callback", "io_callback", "ffi_call", "pallas_call"],
    "Callbacks and foreign code cannot run in the controller. Write it with `jax.numpy`, or pass "
    "its result in as a parameter.",
)
_OUTSIDE.refuse(
    ["debug_callback", "debug_print"],
    "Callbacks cannot run in the controller. Remove the `jax.debug` call.",
)
_OUTSIDE.refuse(
    ["unvmap_any", "check"],
    "A controller cannot raise errors. Remove the `equinox.error_if` or the `checkify.check`.",
)
Category("derivatives").refuse(
    ["custom_lin"], "A `custom_vjp` has no forward mode. Use `jax.jacrev`, or a `custom_jvp`."
)
Category("control flow").refuse(
    ["new_ref", "get", "swap", "addupdate"],
    "In place of a mutable reference, update an array with `.at[...]`.",
)
_ITERATIVE = Category("linear algebra")
_ITERATIVE.refuse(
    ["svd"],
    "It iterates until it converges, so its operand must be constant. For `pinv` or `lstsq`, use "
    "`solve(A.T @ A, A.T @ b)` or `qr`.",
    on_constants=True,
)
_ITERATIVE.refuse(
    ["eigh"],
    "It iterates until it converges, so its operand must be constant. Use a closed form, or a "
    "fixed number of power iterations.",
    on_constants=True,
)
Category("complex numbers").refuse(
    ["complex", "real", "imag", "conj", "fft", "eig", "schur"],
    "It needs complex numbers. Keep the real and imaginary parts in real arrays.",
)
Category("elementary").refuse(
    [
        *("lgamma", "digamma", "polygamma", "igamma", "igammac", "zeta", "erf_inv"),
        *("bessel_i0e", "bessel_i1e", "regularized_incomplete_beta", "nextafter"),
    ],
    "Its operands must be constant. Otherwise fit a polynomial, or tabulate it for `jnp.interp`.",
    on_constants=True,
)
