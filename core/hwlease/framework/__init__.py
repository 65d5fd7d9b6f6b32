"""The plugin framework: it loads plugins, guards their hooks, ranks them and merges their answers."""
