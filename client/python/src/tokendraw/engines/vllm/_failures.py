"""Logs the requests whose rows failed, once vLLM has brought a step's results to the host.

The samplers mark them in `num_nans`, which travels with the tokens, so nothing waits for this.
"""

# mypy: disable-error-code="import-not-found, import-untyped, misc"
from __future__ import annotations

import logging
from typing import Any

from vllm.v1.worker.gpu.async_utils import AsyncOutput

_logger = logging.getLogger("tokendraw.vllm")


class _LoggedOutput(AsyncOutput):
    def get_output(self) -> Any:
        output = super().get_output()
        for request, failed in (output.num_nans_in_logits or {}).items():
            if failed:
                _logger.error(
                    "tokendraw: request %s gets its end token, because its logits hold a NaN or "
                    "allow no token",
                    request,
                )
        return output


def log_failures(runner: Any) -> None:
    sample_tokens = runner.sample_tokens

    def sample_and_log(*args: Any, **kwargs: Any) -> Any:
        output = sample_tokens(*args, **kwargs)
        if type(output) is AsyncOutput:
            output.__class__ = _LoggedOutput
        return output

    runner.sample_tokens = sample_and_log
