"""One process prefills a prompt. Another pulls its KV cache, and decodes with the same logits.

Needs PyTorch and transformers, and downloads nothing: both build one model from one seed.
Usage: prefill_decode.py [DEVICE]. The default is the first GPU, or else the CPU.
"""

import multiprocessing
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

from lanebench.nixl import nixl_agent

LAYERS, HEADS, HEAD_SIZE = 8, 4, 64
PAGES, PAGE_TOKENS = 64, 16
PROMPT_TOKENS, STEPS = 256, 8


class Worker:
    """A model, and a paged cache with one tensor for each layer, as a server has."""

    def __init__(self, name: str, device: str) -> None:
        torch.manual_seed(1)
        torch.set_grad_enabled(False)
        config = LlamaConfig(
            vocab_size=1024,
            hidden_size=2 * HEADS * HEAD_SIZE,
            intermediate_size=1024,
            num_hidden_layers=LAYERS,
            num_attention_heads=2 * HEADS,
            num_key_value_heads=HEADS,
        )
        self.model = LlamaForCausalLM(config).to(device).eval()
        self.tokens = torch.randint(1024, (1, PROMPT_TOKENS + STEPS)).to(device)
        shape = (PAGES, PAGE_TOKENS, 2, HEADS, HEAD_SIZE)
        self.layers = [torch.zeros(shape, device=device) for _ in range(LAYERS)]
        # Each worker keeps the prompt in other pages.
        shuffled = np.random.default_rng(list(name.encode())).permutation(PAGES)
        self.pages = shuffled[: PROMPT_TOKENS // PAGE_TOKENS]

        self.agent = nixl_agent(name)
        registered = self.agent.register_memory(self.layers)
        self.mem_type = "DRAM" if device == "cpu" else "VRAM"
        page = self.layers[0][0].nbytes
        self.rows = np.array([(at, page, gpu, page, PAGES) for at, _, gpu, _ in registered], "u8")
        self.indices = (np.arange(LAYERS)[:, None] * PAGES + self.pages).ravel()

    def prefill(self) -> None:
        cache = self.model(self.tokens[:, :PROMPT_TOKENS], use_cache=True).past_key_values
        for layer, computed in zip(self.layers, cache.layers, strict=True):
            by_token = torch.cat([computed.keys, computed.values]).permute(2, 0, 1, 3)
            layer[self.pages] = by_token.unflatten(0, (-1, PAGE_TOKENS))

    def decode(self) -> Any:
        """The logits of the next tokens, from what the pages hold. It waits for the GPU."""
        cache = DynamicCache()
        for number, layer in enumerate(self.layers):
            keys, values = layer[self.pages].flatten(0, 1).permute(1, 2, 0, 3)
            cache.update(keys[None], values[None], number)
        steps = self.tokens[:, PROMPT_TOKENS:].split(1, dim=1)
        logits = [
            self.model(token, past_key_values=cache, use_cache=True).logits for token in steps
        ]
        return torch.cat(logits, dim=1).cpu().numpy()


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the other process did not answer")
        time.sleep(0.001)


def prefill(device: str, pipe: Connection) -> None:
    worker = Worker("prefill", device)
    worker.prefill()
    pipe.send((worker.agent.get_agent_metadata(), worker.rows, worker.indices, worker.decode()))
    wait_until(lambda: worker.agent.check_remote_xfer_done("decode", b"pulled"))
    pipe.recv()


def decode(device: str, pipe: Connection) -> bool:
    worker = Worker("decode", device)
    agent, without = worker.agent, worker.decode()
    metadata, their_rows, their_indices, expected = pipe.recv()

    peer = agent.add_remote_agent(metadata)
    ours = agent.prep_xfer_dlist("NIXL_INIT_AGENT", worker.rows, worker.mem_type)
    theirs = agent.prep_xfer_dlist(peer, their_rows, worker.mem_type)
    pull = agent.make_prepped_xfer("READ", ours, worker.indices, theirs, their_indices, b"pulled")
    agent.transfer(pull)
    wait_until(lambda: agent.check_xfer_state(pull) == "DONE")
    print(f"{len(their_indices)} pages came by {agent.query_xfer_route(pull)}")
    agent.remove_remote_agent(peer)
    pipe.send("done")

    before, after = (float(abs(logits - expected).max()) for logits in (without, worker.decode()))
    print(f"the logits differ by {before:.2g} without the transfer, and by {after:.2g} with it")
    return after < 1e-5 and before > 0.1


def main(device: str = "") -> int:
    device = device or str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    ours, theirs = multiprocessing.Pipe()
    other = multiprocessing.get_context("spawn").Process(target=prefill, args=(device, theirs))
    other.daemon = True
    other.start()
    theirs.close()
    same = decode(device, ours)
    other.join()
    return 0 if same and other.exitcode == 0 else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
