"""Secure aggregation (Bell et al., 2020), as state machines: bytes in, bytes out, no I/O."""
