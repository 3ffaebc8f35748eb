"""The clients of a tokendraw server."""
