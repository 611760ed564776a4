"""Classifiers and detectors of torchvision, each with one block in a stage."""

import torch
from architectures.example import Architecture, dynamic, Example, on_images


def resnet() -> Example:
    from torchvision.models.resnet import Bottleneck, ResNet

    model = ResNet(Bottleneck, [1] * 4, num_classes=4, width_per_group=4)
    return on_images(model, 32, any_size=False)


def mobilenet_v2() -> Example:
    from torchvision.models import MobileNetV2

    model = MobileNetV2(4, 0.25, inverted_residual_setting=[[2, 16, 1, 2]])
    return on_images(model, 32, any_size=True)


def densenet() -> Example:
    from torchvision.models import DenseNet

    return on_images(DenseNet(4, (1, 1), 8, num_classes=4), 32, any_size=True)


def vision_transformer() -> Example:
    from torchvision.models import VisionTransformer

    model = VisionTransformer(16, 4, 1, 2, 16, 24, num_classes=4)
    torch.nn.init.normal_(model.heads.head.weight)  # it starts as zeros
    return on_images(model, 16, any_size=False)


def detector(name: str, class_name: str, anchors_keyword: str) -> Architecture:
    """These take a list of images, so the batch is not a dimension."""

    def build() -> Example:
        from torchvision.models import detection

        anchors = detection.anchor_utils.AnchorGenerator(((8,),), ((1.0,),))
        model = getattr(detection, class_name)(
            torch.nn.Conv2d(3, 32, 8, stride=8),
            num_classes=2,
            min_size=32,
            max_size=48,
            **{anchors_keyword: anchors},
        )
        return Example(model.eval(), ([torch.rand(3, 32, 40)],), {}, ([dynamic(1, 2)],))

    return Architecture(name, "torchvision", "detection", build, branches=True)


def ssd() -> Example:
    from torchvision.models import detection

    boxes = detection.anchor_utils.DefaultBoxGenerator([[2]])
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, stride=8))
    model = detection.ssd.SSD(backbone, boxes, (32, 32), 3)
    return Example(model.eval(), ([torch.rand(3, 32, 40)],), {}, ([dynamic(1, 2)],))


ARCHITECTURES = [
    *(
        Architecture(build.__name__, "torchvision", "vision", build)
        for build in (resnet, mobilenet_v2, densenet, vision_transformer)
    ),
    detector("faster_rcnn", "FasterRCNN", "rpn_anchor_generator"),
    detector("retinanet", "RetinaNet", "anchor_generator"),
    detector("fcos", "FCOS", "anchor_generator"),
    Architecture("ssd", "torchvision", "detection", ssd, branches=True),
]
