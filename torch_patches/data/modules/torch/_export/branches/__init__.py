"""Exports Python branches on data: traces each path, and joins the paths with cond.

``conditions`` answers the branches of one run of forward, and ``path`` keeps what that
run recorded. ``explore`` runs forward until it has every path. ``join`` replays them as
one function, which is exported like any other; ``side`` holds the values of one side.
"""
