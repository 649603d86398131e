from thetakit.linear.summary import Summary  # noqa: F401
