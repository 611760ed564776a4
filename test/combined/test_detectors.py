"""torchvision's detectors, with both sides of their branches, against eager."""

from pathlib import Path

import pytest
from helpers import package

import torch


pytestmark = pytest.mark.slow

pytest.importorskip("torchvision")

# The layer that scores the classes. Its bias decides how many boxes are found.
SCORES = {
    "fcos": "head.classification_head.cls_logits",
    "retinanet": "head.classification_head.cls_logits",
    "ssd": "head.classification_head.module_list.0",
    "faster_rcnn": "roi_heads.box_predictor.cls_score",
}


@pytest.mark.parametrize("name", SCORES)
def test_with_and_without_detections(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    from architectures import ARCHITECTURES

    class Biased(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, image, bias):
            # Under a softmax the background, the first of up to three, keeps its score.
            def add(layer, inputs, scores):
                found = torch.arange(scores.shape[1]) % 3 > 0
                found |= name in ("fcos", "retinanet")
                return scores + bias * found.view(-1, *[1] * (scores.dim() - 2))

            with self.model.get_submodule(SCORES[name]).register_forward_hook(add):
                return self.model([image])

    torch.manual_seed(0)
    model, image = Biased(ARCHITECTURES[name].build().model), torch.rand(3, 32, 40)
    for layer in model.modules():  # The heads start near zero, which makes scores tie.
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
            torch.nn.init.zeros_(layer.bias)
    with torch._export.config.patch(trace_both_branches=True):
        ep = torch.export.export(model, (image, torch.tensor(0.0)))
    for program in (ep.module(), package(ep)):
        for bias, is_found in ((0.0, True), (-100.0, False)):
            expected = model(image, torch.tensor(bias))
            assert bool(len(expected[0]["boxes"])) == is_found
            actual = program(image, torch.tensor(bias))
            torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)
