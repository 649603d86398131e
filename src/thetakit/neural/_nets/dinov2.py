"""DINOv2 (Oquab and others, 2023) in torch, for a GPU and for fine-tuning.

timm has the network too, but takes seconds to import.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from thetakit.vision.layout import TOKEN_STEP, Layout


class Dinov2(nn.Module):
    """Maps N×3×H×W to the pooled features that `layout` describes."""

    def __init__(self, layout: Layout, patches: int) -> None:
        super().__init__()
        sizes, self._layout = layout.sizes, layout
        self.patches = nn.Conv2d(3, sizes.width, sizes.patch, sizes.patch)
        # The first is the class token.
        self.positions = nn.Parameter(torch.zeros(1 + patches, sizes.width))
        blocks = (_Block(sizes.width, sizes.hidden, sizes.heads, sizes.eps) for _ in range(sizes.depth))
        self.blocks = nn.Sequential(*blocks)
        self.norm = nn.LayerNorm(sizes.width, sizes.eps)

    def forward(self, images: Tensor) -> Tensor:
        return self.pooled_and_tokens(images)[0]

    def pooled_and_tokens(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        layout = self._layout
        tokens = functional.pad(self.patches(images).flatten(2).transpose(1, 2), (0, 0, 1, 0)) + self.positions
        if not layout.blocks:
            tokens = self.norm(self.blocks(tokens))
            return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1), None
        groups, in_steps = {}, None
        for number, block in enumerate(self.blocks, start=1):
            tokens = block(tokens)
            if number in layout.blocks:
                first, patches = self.norm(tokens).tensor_split([1], dim=1)
                deviation = patches.std(dim=1, correction=0)
                groups[number] = [first[:, 0], patches.mean(dim=1), deviation, patches.amax(dim=1), patches.amin(dim=1)]
            if number == layout.token_block:
                standardised = functional.layer_norm(tokens[:, 1:], [layout.width], eps=layout.sizes.eps)
                in_steps = (standardised / TOKEN_STEP).clamp(-127, 127)
        return torch.cat([group for number in layout.blocks for group in groups[number]], dim=1), in_steps


class _Block(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.gain1, self.gain2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm1(tokens)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = torch.addcmul(tokens, self.proj(attended), self.gain1)
        return torch.addcmul(tokens, self.fc2(functional.gelu(self.fc1(self.norm2(tokens)))), self.gain2)
