import errno
import threading

import pytest

from catalog.core.cancellation import CancelEvent, Cancelled, CancelToken
from catalog.core.errors import BadRecordError, DataError
from catalog.parallel import retry
from catalog.parallel.retry import call_with_retries, retrying
from tests.support.processes import run_code


@pytest.fixture
def pauses(monkeypatch):
    slept = []
    monkeypatch.setattr(retry, "cancellable_sleep", slept.append)
    return slept


def stale():
    raise OSError(errno.ESTALE, "Stale file handle")


def test_a_lasting_fault_is_tried_six_times_even_if_retries_are_nested(pauses, caplog):
    with pytest.raises(DataError, match=r"^a.jpg: .*Stale.*permissions\. Tried 6 times\.$"):
        retrying(lambda: retrying(stale, lambda: "a.jpg"), lambda: "mine")

    assert pauses == [0.05, 0.25, 1, 4, 15]
    assert caplog.messages == [
        f"a.jpg: [Errno {errno.ESTALE}] Stale file handle. Trying again in {seconds:g} s."
        for seconds in pauses
    ]


@pytest.mark.parametrize("faults", [0, 1, 3])
@pytest.mark.parametrize("error", [DataError("x"), BadRecordError("x"), PermissionError()])
def test_another_error_ends_the_attempts_unchanged(pauses, faults, error):
    def read():
        if len(pauses) < faults:
            stale()
        raise error

    with pytest.raises(type(error)) as raised:
        retrying(read, str)

    assert raised.value is error
    assert len(pauses) == faults


@pytest.mark.parametrize("delays", [[600], [0, 600]])
def test_cancelling_cuts_a_pause_short(delays):
    token = CancelToken(CancelEvent())
    cancelled = threading.Event()

    def cancel(error, seconds):
        if seconds:
            token.stop.set()

    def run():
        token.attach()
        try:
            call_with_retries(stale, delays, bool, cancel)
        except Cancelled:
            cancelled.set()

    threading.Thread(target=run, daemon=True).start()
    assert cancelled.wait(60)


def test_tenacity_is_imported_late_and_a_lack_of_descriptors_is_still_outlasted():
    code = """
        import os, resource, sys
        sys.modules["detectron2"] = None
        from catalog.parallel.retry import call_with_retries
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)

        def read():
            return open(os.devnull).close() or "read"

        def before_pause(error, seconds):
            print(seconds)
            if seconds == 0.003:
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)

        print(call_with_retries(read, [600], bool), "tenacity" in sys.modules)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        print(call_with_retries(read, [0.001, 0.002, 0.003, 600], bool, before_pause))
    """
    assert run_code(code).stdout.split() == ["read", "False", "0.001", "0.002", "0.003", "read"]
