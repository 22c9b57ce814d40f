"""One-shot uploads to two aggregators, as steps with no I/O. docs/uploads.md describes them."""
