"""A user's program: runs cases through whichever `tokendraw` it imports, and prints the answers."""

import asyncio
import contextlib
import json
import sys

import tokendraw
import torch

from tests.release.answers import answer_of, refusal
from tests.release.cases import CASES


def answers(sample, names, device="cpu"):
    return {name: answer(sample, CASES[name], device) for name in names}


def answer(sample, case, device):
    logits = torch.from_numpy(case.bits()).view(getattr(torch, case.dtype)).to(device)
    try:
        return answer_of(sample(logits, check=False, **case.options))
    except tokendraw.InvalidArgumentError as error:
        return refusal(error.code.value[0])


@contextlib.contextmanager
def sampling(way, address, socket):
    """A blocking sample() that goes the named way."""
    settings = {
        "connections": 3 if "split" in way else 1,
        "shared_socket": socket if "shared" in way else None,
        "cuda_ipc": "gpu" in way,
    }
    with contextlib.ExitStack() as stack:
        if "in process" in way:
            yield stack.enter_context(tokendraw.CudaSampler()).sample
        elif "asyncio" in way:
            run = stack.enter_context(asyncio.Runner()).run
            client = tokendraw.AsyncClient(address, **settings)
            stack.callback(lambda: run(client.close()))
            sampler = client.stream() if "stream" in way else client
            yield lambda logits, **options: run(sampler.sample(logits, **options))
        else:
            client = stack.enter_context(tokendraw.Client(address, **settings))
            yield (stack.enter_context(client.stream()) if "stream" in way else client).sample


def main(address, socket, ways, names):
    by_way = {}
    for way in ways:
        with sampling(way, address, socket) as sample:
            by_way[way] = answers(sample, names, "cuda" if "gpu" in way else "cpu")
    print(json.dumps([tokendraw.__file__, by_way]))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
