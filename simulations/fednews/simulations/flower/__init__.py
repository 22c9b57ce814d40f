"""The apps that `flwr run` starts."""
