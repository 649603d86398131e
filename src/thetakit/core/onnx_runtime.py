"""The one place that imports ONNX Runtime, so that no path reaches it with its telemetry on."""

import os

# Since 1.29 the runtime uploads events, under a lasting device id, unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions

# For Windows, whose events follow only this call, and for a caller who imported the runtime first.
onnxruntime.disable_telemetry_events()

__all__ = ["GraphOptimizationLevel", "InferenceSession", "SessionOptions"]
