"""Scripts that make the reference outputs under tests/data. They need PyTorch and transformers."""
