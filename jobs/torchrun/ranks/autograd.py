"""The streams of a backward pass.

On a device, each node runs on the stream of its forward operation, and the engine orders those streams where one needs
another's gradient. Here the whole pass runs on the caller's stream, after those streams and before their next tasks.
"""

import threading
from typing import Any

import torch

from . import memory, work
from .streams import current_stream, graph_streams, selection
from .tensors import device_block


class _Running(threading.local):
    #: Whether a backward pass of tensors on the device is under way.
    on_device = False


running = _Running()


def install() -> None:
    run_backward = torch.autograd.graph._engine_run_backward

    def run_backward_in_order(outputs: Any, *arguments: Any, **keywords: Any) -> Any:
        caller, outer = current_stream(), (running.on_device, selection.index)
        others = [stream for stream in graph_streams.take() if stream is not caller]
        newly_guarded = set(others) - memory.guarded
        for stream in others:
            caller.wait_stream(stream)
        blocks = (device_block(each) for each in outputs if isinstance(each, torch.Tensor))
        block = next(filter(None, blocks), None)
        running.on_device = block is not None
        if block:  # the engine has a thread for each device, in which that one is current
            selection.index = block.device.index
        memory.guarded.update(newly_guarded)
        try:
            return run_backward(outputs, *arguments, **keywords)
        finally:
            work.join_reducers()
            running.on_device, selection.index = outer
            memory.guarded.difference_update(newly_guarded)
            for stream in others:
                stream.wait_stream(caller)

    torch.autograd._engine_run_backward = torch.autograd.graph._engine_run_backward = run_backward_in_order
