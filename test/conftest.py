import gc


# torch makes millions of lasting objects, and Python spends a quarter of a run on them.
gc.set_threshold(200_000)
