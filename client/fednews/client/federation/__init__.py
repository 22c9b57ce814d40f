"""Taking part in rounds: the connection to the server, and secure aggregation."""
