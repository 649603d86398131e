from thetakit.linear.streaming import Batch, can_stream, fit_streamed  # noqa: F401
