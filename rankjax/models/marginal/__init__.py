"""The Thurstonian posterior with the utilities, and all that is a ranker's own, integrated out."""
