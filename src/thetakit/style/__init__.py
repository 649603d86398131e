"""Style transfer: repaint a photo in the manner of another picture."""

from thetakit.core.extras import importing

with importing("Style transfer"):
    from thetakit.style._losses import content_loss, gram_matrix, style_loss
    from thetakit.style.transfer import stylize

__all__ = ["content_loss", "gram_matrix", "style_loss", "stylize"]
