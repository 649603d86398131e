"""The one place that imports ONNX Runtime, whose telemetry `import thetakit` has switched off."""

from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions, disable_telemetry_events

# For a caller who imported the runtime first, and for the Windows builds that ignore the environment variable.
disable_telemetry_events()

__all__ = ["GraphOptimizationLevel", "InferenceSession", "SessionOptions"]
