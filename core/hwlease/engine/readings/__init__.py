"""The engine's one way to read the hardware."""
