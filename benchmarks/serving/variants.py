"""What is compared, and where its files are."""

import argparse
from pathlib import Path
from typing import NamedTuple


class Variant(NamedTuple):
    title: str
    patched: bool = False
    freezing: bool = False


PACKAGES = {
    "stock": Variant("Stock"),
    "series": Variant("Series", patched=True),
    "series_frozen": Variant("Series, freezing", patched=True, freezing=True),
    "stock_frozen": Variant("Stock, freezing", freezing=True),
}
RIVALS = {"onnxruntime": Variant("ONNX Runtime"), "openvino": Variant("OpenVINO")}
VARIANTS = PACKAGES | RIVALS


def built_file(options: argparse.Namespace, model: str, variant: str) -> Path:
    """Inductor settles the number of threads as it compiles; the rivals share a file."""
    if variant in RIVALS:
        return options.folder / f"{model}.onnx"
    return options.folder / f"{model}-{options.threads}-{variant}.pt2"


def workloads_file(options: argparse.Namespace, model: str) -> Path:
    """It holds each workload's inputs, and eager's output."""
    return options.folder / f"{model}.pt"
