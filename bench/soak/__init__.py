"""`make soak`: a long, mixed load on a server, and what must hold under it."""
