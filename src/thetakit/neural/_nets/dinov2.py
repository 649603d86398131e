"""DINOv2 (Oquab and others, 2023) in torch, for a GPU and for fine-tuning.

timm has the network too, but takes seconds to import.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Dinov2(nn.Module):
    """Maps N×3×H×W to the vectors that `Layout.taps` describes."""

    def __init__(
        self,
        patches: int,
        taps: tuple[int, ...],
        patch: int,
        width: int,
        hidden: int,
        depth: int,
        heads: int,
        eps: float,
    ) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, patch)
        # The first is the class token.
        self.positions = nn.Parameter(torch.zeros(1 + patches, width))
        self.blocks = nn.Sequential(*(_Block(width, hidden, heads, eps) for _ in range(depth)))
        self.norm = nn.LayerNorm(width, eps)
        self.taps = taps

    def forward(self, images: Tensor) -> Tensor:
        tokens = functional.pad(self.patches(images).flatten(2).transpose(1, 2), (0, 0, 1, 0)) + self.positions
        if not self.taps:
            tokens = self.norm(self.blocks(tokens))
            return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)
        summaries = {}
        for number, block in enumerate(self.blocks, start=1):
            tokens = block(tokens)
            if number in self.taps:
                first, patches = self.norm(tokens).tensor_split([1], dim=1)
                summaries[number] = [first[:, 0], patches.mean(dim=1), patches.std(dim=1, correction=0)]
        return torch.cat([part for number in self.taps for part in summaries[number]], dim=1)


class _Block(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.gain1, self.gain2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm1(tokens)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = torch.addcmul(tokens, self.mix(attended), self.gain1)
        return torch.addcmul(tokens, self.narrow(functional.gelu(self.widen(self.norm2(tokens)))), self.gain2)
