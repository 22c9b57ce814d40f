"""The privacy filter, and the places where a device keeps what it has spent."""
