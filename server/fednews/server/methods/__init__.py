"""The server's side of each federated method, a file each."""
