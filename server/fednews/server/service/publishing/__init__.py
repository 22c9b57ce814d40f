"""Making versions of the model, and the public files that devices fetch."""
