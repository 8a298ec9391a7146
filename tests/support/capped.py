"""Runs a function in a process that has little memory and CPU time to spend."""

import gc
import multiprocessing
import os
import resource

import psutil
import torch

MEMORY, SECONDS = 512 << 20, 20


def capped(function, **variables):
    """What `function` returns or raises. The process is forked, which spares it the imports."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_run, args=(function, variables, sender))
    child.start()
    sender.close()
    try:
        assert receiver.poll(300), "the process hangs"
        return receiver.recv()  # An EOFError, if the cap on time or a crash has ended it.
    finally:
        child.kill()
        child.join()


def _run(function, variables, sender):
    os.environ.update({name: str(value) for name, value in variables.items()})
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # The parent's threads are not there.
    torch.set_num_threads(1)
    gc.freeze()  # A collection would copy all of the parent's pages.
    memory = psutil.Process().memory_info().data + MEMORY
    for kind, most in ((resource.RLIMIT_DATA, memory), (resource.RLIMIT_CPU, SECONDS)):
        resource.setrlimit(kind, (most, most))
    try:
        outcome = function()
    except Exception as error:
        outcome = error
    sender.send(outcome)


def assert_refused(outcome, kind, *fragments):
    assert isinstance(outcome, kind), repr(outcome)[:300]
    assert len(str(outcome)) < 1000
    for fragment in fragments:
        assert str(fragment) in str(outcome)
