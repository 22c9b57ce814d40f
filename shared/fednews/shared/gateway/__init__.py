"""What the SDK and the gateway agree on."""
