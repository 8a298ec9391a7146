"""Runs this checkout's code in fresh interpreters."""

import os
import subprocess
import sys
import textwrap

from tests.support.data import CHECKOUT


def environment(**variables):
    paths = [str(CHECKOUT), *filter(None, [variables.pop("PYTHONPATH", None)])]
    variables["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    return os.environ | {key: str(value) for key, value in variables.items()}


def run(*arguments, cwd=None, check=True, timeout=600, **variables):
    """`python ARGUMENTS`, with environment `variables`."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def run_code(code, **options):
    return run("-c", textwrap.dedent(code), **options)


def run_catalog(*arguments, **options):
    return run("-m", "catalog.cli", *arguments, **options)


def torchrun(ranks, *arguments, **options):
    """Real ranks on the loopback interface."""
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    return run(
        *launcher, f"--nproc-per-node={ranks}", *arguments, GLOO_SOCKET_IFNAME="lo", **options
    )
