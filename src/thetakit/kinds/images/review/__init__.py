"""Looking at pictures and their labels: wrong labels, unfamiliar pictures, explanations and what to label next."""
