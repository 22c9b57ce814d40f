"""What the server asks of devices, and how it is encoded on the way."""
