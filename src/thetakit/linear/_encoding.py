from thetakit.linear.encoding import MISSING, Encoder, one_hot  # noqa: F401
