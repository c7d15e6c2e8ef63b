"""A GPU node without a GPU: see docs/testing.md."""
