"""What the commands draw for people. These modules import rich, so commands import them only on use."""
