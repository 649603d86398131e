"""DINOv2 (Oquab and others, 2023) at one image size, from the weights that its makers publish.

timm has the network too, but takes seconds to import: longer than a hundred photos take to embed.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional


class Dinov2(nn.Module):
    """Maps N×3×side×side to the class token beside the mean of the patch tokens."""

    def __init__(self, side: int, patch: int, width: int, hidden: int, depth: int, heads: int, eps: float) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, patch)
        # The first is the class token.
        self.positions = nn.Parameter(torch.zeros(1 + (side // patch) ** 2, width))
        self.blocks = nn.Sequential(*(_Block(width, hidden, heads, eps) for _ in range(depth)))
        self.norm = nn.LayerNorm(width, eps)
        self.num_features = 2 * width

    def forward(self, images: Tensor) -> Tensor:
        tokens = functional.pad(self.patches(images).flatten(2).transpose(1, 2), (0, 0, 1, 0)) + self.positions
        tokens = self.norm(self.blocks(tokens))
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)

    def converted(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """This module's weights, from those in the layout of Hugging Face's transformers."""
        positions = published["embeddings.position_embeddings"][0]
        theirs, ours = math.isqrt(len(positions) - 1), math.isqrt(len(self.positions) - 1)
        grid = positions[1:].T.reshape(1, -1, theirs, theirs)
        grid = functional.interpolate(grid, (ours, ours), mode="bicubic")[0].flatten(1).T
        weights = {"positions": torch.cat([positions[:1] + published["embeddings.cls_token"][0], grid])}
        sources = {"patches": ["embeddings.patch_embeddings.projection"], "norm": ["layernorm"]}
        for number in range(len(self.blocks)):
            block, layer = f"blocks.{number}", f"encoder.layer.{number}"
            sources |= {f"{block}.{name}": [f"{layer}.{part}" for part in parts] for name, parts in _LAYERS.items()}
            weights |= {f"{block}.gain{half}": published[f"{layer}.layer_scale{half}.lambda1"] for half in (1, 2)}
        for name, parts in sources.items():
            for kind in ("weight", "bias"):
                weights[f"{name}.{kind}"] = torch.cat([published[f"{part}.{kind}"] for part in parts])
        return weights


_LAYERS = {
    "norm1": ["norm1"],
    "qkv": [f"attention.attention.{part}" for part in ("query", "key", "value")],
    "mix": ["attention.output.dense"],
    "norm2": ["norm2"],
    "widen": ["mlp.fc1"],
    "narrow": ["mlp.fc2"],
}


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
