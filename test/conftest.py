import gc
import os

from hypothesis.internal.conjecture import providers


# Hypothesis draws on the literals of each imported module outside site-packages. With
# an overlay that is all of torch, so seeded examples would depend on what ran before.
providers.is_local_module_file = lambda path: False

# The tests time nothing, and each worker has a core.
for name, value in {
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL": "O0",
    # Spares each process that compiles most probes of the compiler's vector support.
    "TORCHINDUCTOR_VEC_ISA_OK": "1",
}.items():
    os.environ.setdefault(name, value)

# Importing torch and tracing make millions of objects that stay alive.
gc.set_threshold(100_000)
