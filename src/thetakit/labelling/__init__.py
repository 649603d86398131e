"""`thetakit label`: a local page that labels pictures, and learns from the labels as they come."""
