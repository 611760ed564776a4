import gc

from hypothesis.internal.conjecture import providers


# Hypothesis draws on the literals of each imported module outside site-packages. With
# an overlay that is all of torch, so seeded examples would depend on what ran before.
providers.is_local_module_file = lambda path: False

# Importing torch and tracing make millions of objects that stay alive.
gc.set_threshold(100_000)
