"""The server's network face: the calls that devices make, and their limits."""
