"""Builds the missing files of the variants that belong to the torch of this process."""

import argparse
import json
import os

import torch
from benchmarks.served_models import make
from benchmarks.serving.variants import built_file, RIVALS, VARIANTS, workloads_file


def _build(options: argparse.Namespace, name: str, variant: str) -> None:
    path = built_file(options, name, variant)
    model, shapes, workloads = make(name)
    if variant == "stock":
        results = {key: (inputs, model(*inputs)) for key, inputs in workloads.items()}
        torch.save(results, workloads_file(options, name))
    example = next(iter(workloads.values()))
    program = torch.export.export(model, example, dynamic_shapes=shapes)
    if variant in RIVALS:
        torch.onnx.export(program, f=path, external_data=False, verbose=False)
        return
    start = sum(os.times()[:4])
    torch._inductor.aoti_compile_and_package(
        program,
        package_path=str(path),
        inductor_configs={"freezing": VARIANTS[variant].freezing},
    )
    path.with_suffix(".json").write_text(json.dumps(sum(os.times()[:4]) - start))


@torch.no_grad()
def build(options: argparse.Namespace) -> None:
    torch.set_num_threads(options.threads)
    # The first compile also pays for imports and the precompiled headers.
    program = torch.export.export(torch.nn.Tanh(), (torch.zeros(4),))
    torch._inductor.aoti_compile_and_package(program)
    for variant in options.variants:
        for model in options.models:
            if VARIANTS[variant].patched == (options.build == "series"):
                if not built_file(options, model, variant).exists():
                    _build(options, model, variant)
