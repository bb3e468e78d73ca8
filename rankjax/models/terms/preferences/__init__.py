"""What sets one ranker's utilities apart from the population's: their camp, their attributes and their tastes."""
