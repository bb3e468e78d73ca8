"""Reading rankings from files and frames, and writing them."""
