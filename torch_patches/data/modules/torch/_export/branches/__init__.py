"""Exports Python branches on data: traces each path, and joins the paths with cond.

``explore`` has ``run`` trace forward until it has every path. During a run,
``conditions`` and ``loops`` answer what forward asks of its data, and ``path`` keeps the
result. ``join`` replays the paths as one function, which ``program`` exports.
"""
