"""What can be said about a model while it is being written, for the REPL and the language server."""
