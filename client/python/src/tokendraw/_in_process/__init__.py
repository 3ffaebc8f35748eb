"""The samplers that run in the caller's process."""
