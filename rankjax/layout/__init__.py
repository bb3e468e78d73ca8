"""The forms that rankings take on a device, and how values move within them."""
