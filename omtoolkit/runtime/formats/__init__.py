"""The files that the device reads and writes."""
