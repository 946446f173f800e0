"""`make bench-peers`: pawl beside llama.cpp and its forks, on the same GGUF files."""
