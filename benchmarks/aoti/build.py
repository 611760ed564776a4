"""Compiles the variants that belong to the torch of this process."""

import argparse
import json
import os
import sys
from typing import Any

from benchmarks.aoti.cases import Case, cases, dynamic_shapes, load


_BATCH_FUSIONS = ["batch_linear", "batch_linear_lhs", "batch_layernorm", "batch_relu"]
_FREEZING = {
    "freezing": True,
    "pre_grad_fusion_options": {name: {} for name in _BATCH_FUSIONS},
    "post_grad_fusion_options": {"batch_linear_post_grad": {}},
}


def _compile(case: Case, options: argparse.Namespace, variant: str) -> None:
    import torch

    path = case.path(options, variant)
    if options.dynamic:
        case = case._replace(batch=max(2, *options.batch))
    model, inputs = load(case, options, by_hand=variant == "hand")
    if model is None or path.exists():
        return
    with torch.no_grad():
        shapes = dynamic_shapes(case, options)
        program = torch.export.export(model, inputs, dynamic_shapes=shapes)
        if variant == "onnx":
            torch.onnx.export(program, f=path, external_data=False, verbose=False)
            return
        settings: dict[str, Any] = dict(_FREEZING) if variant == "frozen" else {}
        start = sum(os.times()[:4])
        torch._inductor.aoti_compile_and_package(
            program, package_path=str(path), inductor_configs=settings
        )
    path.with_suffix(".json").write_text(json.dumps(sum(os.times()[:4]) - start))


def build(options: argparse.Namespace) -> None:
    import torch
    from torch._inductor import config

    if not torch.get_device_module(options.device).is_available():
        sys.exit(f"this machine has no {options.device} device")
    if hasattr(config, "split_cat_simplification") != (options.stage == "series"):
        sys.exit(f"expected {options.stage} torch, but imported {config.__file__}")
    wanted = [c for c in cases(options) if not c.path(options, options.stage).exists()]
    if wanted:
        # The first compile also pays for imports and the precompiled headers.
        warm_up = Case(wanted[0].threads, 2, "tower2")
        warm_up.path(options, options.stage).unlink(missing_ok=True)
        _compile(warm_up, options, options.stage)
    for case in wanted:
        _compile(case, options, options.stage)
    if options.stage != "stock" or not options.rivals:
        return
    for case in cases(options):
        for variant in ("hand", "frozen", *["onnx"] * (options.device == "cpu")):
            try:
                _compile(case, options, variant)
            except Exception as error:  # a rival that fails only leaves its cell empty
                cause = str(error).strip().partition("\n")[0]
                print(f"{variant} fails on {case}: {cause}", file=sys.stderr)
