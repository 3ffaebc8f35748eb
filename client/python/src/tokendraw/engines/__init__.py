"""Plug-ins that let an inference engine draw its tokens with tokendraw."""
