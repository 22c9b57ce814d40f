"""The `replay` protocol: trending over a scored log, on the schedule of a real deployment."""
