# Owner(s): ["oncall: export"]
import torch
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


X = torch.tensor([[[1.0, 2.0, 6.0]]])


def norm(**options):
    return torch.nn.InstanceNorm1d(1, **options)


def lower(model):
    return torch.export.export(model, (X,)).run_decompositions({})


@instantiate_parametrized_tests
class TestKeepInstanceNormStatistics(TestCase):
    def test_buffers_are_updated(self):
        eager = norm(track_running_stats=True)
        ep = lower(norm(track_running_stats=True))
        self.assertEqual(
            set(ep.graph_signature.buffers_to_mutate.values()),
            {"running_mean", "running_var"},
        )
        lowered = ep.module()
        self.assertEqual(lowered(X), eager(X))
        self.assertEqual(lowered.running_mean, eager.running_mean)

    @parametrize("track", [False, True])
    def test_call_that_does_not_write_is_preserved(self, track):
        ep = lower(norm(track_running_stats=track).train(not track))
        targets = [node.target for node in ep.graph.nodes]
        self.assertIn(torch.ops.aten.instance_norm.default, targets)


if __name__ == "__main__":
    run_tests()
