"""Networks. Trained weights are nearly a sum of the members' gradients (Haim et al. 2022)."""
