"""Where and how compiled code runs: the back end, placement, random streams and checkpoints."""
