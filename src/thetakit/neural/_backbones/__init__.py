"""Pretrained networks without their heads."""
