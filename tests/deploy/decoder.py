"""Plays the decoder of the CPU sidecar example, and prints the tokens it drew."""

import os

import numpy as np
import tokendraw

address, socket = os.environ["TOKENDRAW_ADDRESS"], os.environ["TOKENDRAW_SHARED_SOCKET"]
with tokendraw.Client(address, shared_socket=socket) as client:
    logits = client.shared_array((4, 1000), np.float32)
    np.fill_diagonal(logits, 1)
    print(client.sample(logits, temperature=0).token_ids.tolist())
