"""What the operators share. Nothing here is registered."""
