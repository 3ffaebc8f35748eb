"""What a call is, whichever sampler runs it: its logits, options, result and errors."""
