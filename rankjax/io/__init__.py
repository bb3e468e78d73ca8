"""Reading and writing files: rankings, and the archives that hold saved fits and checkpoints."""
