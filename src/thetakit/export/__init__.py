"""The one writer of ONNX graphs: for the backbones that thetakit runs itself, and for exported runs."""
