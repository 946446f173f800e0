"""What large and odd requests cost to read: `make bench-limits`."""
