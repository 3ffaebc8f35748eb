"""Memory that a client shares with a server on the same host."""
