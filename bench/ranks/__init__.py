"""`make bench-ranks`: two ranks beside one, in memory and in speed."""
