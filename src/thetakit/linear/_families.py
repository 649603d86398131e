from thetakit.linear.families import Bernoulli, Family, Gaussian, as_family, choose_family  # noqa: F401
