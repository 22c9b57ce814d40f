"""The conditions that simulated readers train under: who is there, and who is reliable."""
