"""Scripts for testing and measuring pawl. Building and serving need none of them."""
