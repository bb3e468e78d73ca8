"""Rankings: validation, reading, and their layout on the device."""
