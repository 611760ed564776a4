"""An audio limiter, which stock PyTorch exports as one that never limits.

The usual test, at the end, passes, since the example is quiet. To see the fault:

    torch-patches check examples/limiter.py
"""

import torch


class Limiter(torch.nn.Module):
    """Turns all channels down alike if one of them would clip."""

    def forward(self, audio: torch.Tensor) -> torch.Tensor:
        peak = torch.tensor([1.0])
        for channel in audio:
            peak[0] = torch.maximum(peak[0], channel.abs().max())
        return audio / peak.item()


stereo = 0.8 * torch.sin(torch.arange(320.0)).view(2, 160)
program = torch.export.export(Limiter(), (stereo,))
torch.testing.assert_close(program.module()(stereo), Limiter()(stereo))
print("The program matches the model on the example.")
