"""A JAX policy as plain C: loops over constant weights, in float32, with no heap."""
