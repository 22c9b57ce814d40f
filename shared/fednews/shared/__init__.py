"""What devices and the server agree on. Nothing here imports torch or flwr."""
