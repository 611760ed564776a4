"""
The measured limits and prices by which the passes for small ops decide.

They choose between ways that give the same result. The figures that only the C++
kernels need are in codegen/cpu_kernels/tuning.h.
"""

from typing import NamedTuple


# Merging the pieces of a cat: fx_passes/split_cat_simplify.py

# A lane this small is cheaper to copy once more than to give a loop of its own.
MAX_COPIED_NUMEL = 1 << 12
MIN_PIECES_FOR_CONVOLUTION = 4

# Skipping a cat: fx_passes/cat_consumers.py

# Copying fewer elements than this is cheaper than one more kernel.
MIN_BYPASSED_NUMEL = 1 << 14
MAX_BYPASSED_PARTS = 16

# Batching: fx_passes/batch_siblings.py

MIN_LANES = 3
# Lanes beyond this many elements amortize their own launch, and are often
# chunked on purpose to bound memory, which batching would undo.
MAX_LANE_NUMEL = 1 << 16
MAX_LANE_MULTIPLIES = 1 << 20
# A direct call is so cheap that a lane gains more by staying in the L1 cache.
MAX_DIRECT_LANE_NUMEL = 1 << 12
# The most that a temporary of all lanes may hold, where it is not their result.
MAX_BATCH_NUMEL = 1 << 20


class Prices(NamedTuple):
    """Nanoseconds for one lane on a CPU."""

    call: int  # of a matmul or a bag, with its buffer
    stack: int  # a tensor that exists, copied into a stack
    attention: int = 4000
    loop: int = 100  # a reduction or an embedding, with its buffer
    place: int = 200  # the view through which a lane is written into a cat


THROUGH_ATEN = Prices(call=1500, stack=250)
DIRECT = Prices(call=200, stack=30)
COPIED_PER_NANOSECOND = 8

# Small kernels: fx_passes/use_small_kernels.py

# With a larger weight, arithmetic takes nearly all the time, and BLAS is as fast.
MIN_WEIGHT_NUMEL, MAX_WEIGHT_NUMEL = 16, 1 << 14  # fewer would not fill a vector
SOME_ROWS, MAX_WEIGHT_NUMEL_FOR_SOME_ROWS = 32, 1 << 16
FEW_ROWS, MAX_LINEAR_NUMEL_FOR_FEW_ROWS = 3, 1 << 18
MAX_WEIGHT_SIDE = 1024  # BLAS has better loops for a long, thin weight
# ATen runs a bmm of smaller matrices as one plain loop, with less set-up for each.
MIN_BMM_MULTIPLIES = 400
MAX_BATCH_OF_SMALLER_BMMS = 16
# A bmm of so few rows and columns, and so deep, is a few long sums.
THIN_BMM_ROWS, THIN_BMM_COLUMNS, THIN_BMM_DEPTH = 2, 16, 64
# Beyond these, the loops take longer than the calls and views that they save.
MAX_BAG_NUMEL = 1 << 14
MAX_ATTENTION = 64  # queries, keys and the width of a head
# Vectors run across the queries, so fewer than this only pay for a few keys.
MIN_QUERIES = 8
MAX_KEY_NUMEL_FOR_FEW_QUERIES = 1 << 14
MAX_CAT_ROWS = 128
MAX_CAT_INPUT_NUMEL = 1 << 12
MIN_CAT_INPUTS = 4
# A value is computed whole if it has at most so many elements for each one read.
MAX_COMPUTED_PER_READ = 4

# Large kernels: fx_passes/use_large_kernels.py

MIN_LARGE_COLUMNS = 16
MIN_CHANNELS_IN_GROUP = 4
MIN_WINOGRAD_SHARE = 0.5  # of a frozen model's convolution weights
# From these on, the kernel takes that way with either instruction set.
WINOGRAD_CHANNELS, MIN_WINOGRAD_PIXELS = 16, 49

# Temporaries: codegen/stack_temporaries.py

MAX_STACK_BYTES = 1 << 16
