"""A pretrained backbone with a linear head. Only fine-tuning, a GPU and timm's backbones load torch."""
