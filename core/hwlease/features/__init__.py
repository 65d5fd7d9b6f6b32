"""Features that are built on the engine. None of them imports another."""
