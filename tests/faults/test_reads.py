"""Reads that hang, and reads that fail for a while."""

import errno
import logging
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pyarrow as pa
import pytest

import catalog
from catalog import build_loader
from tests.support.cli import invoke
from tests.support.compare import assert_same
from tests.support.forks import outcome_in_child
from tests.support.processes import environment
from tests.support.samples import sample

both_kinds = pytest.mark.parametrize("worker_type", ["thread", "process"])


def in_order(**options):
    return build_loader("mine", batch_size=2, shuffle=False, **options)


@contextmanager
def replaced(path, make):
    aside = path.rename(path.with_suffix(".aside"))
    make(path)
    try:
        yield lambda: aside.replace(path)
    finally:
        if aside.exists():
            aside.replace(path)


def fails_with_eio(path):
    path.symlink_to("/proc/self/mem")  # Its first page is never mapped.


@pytest.mark.slow
@both_kinds
def test_a_read_that_hangs_is_named_and_the_loop_can_go_on_later(photos, worker_type):
    def train():
        expected = list(in_order())
        with replaced(photos / "0.jpg", os.mkfifo):  # Opening it waits for a writer.
            loader = in_order(timeout=5, worker_type=worker_type, max_bad=5)
            with pytest.raises(catalog.DataError) as error:
                list(loader)
        resumed = in_order()
        resumed.load_state_dict(loader.state_dict())
        assert_same(list(resumed), expected)
        return str(error.value)

    assert outcome_in_child(train) == (
        f"mine: record 0 ({photos}/0.jpg): reading has not finished after 5 s. "
        "Check that the storage answers. If the work is only slow, raise `timeout`."
    )


def test_a_worker_process_that_is_frozen_times_out(photos, monkeypatch):
    monkeypatch.setattr("catalog.parallel.worker_processes._ANSWER_SECONDS", 0.1)

    def freeze(record):
        os.kill(os.getpid(), signal.SIGSTOP)

    with pytest.raises(catalog.DataError, match=r"mine.*: reading has not finished after 0.2 s"):
        list(in_order(mapper=freeze, timeout=0.2, worker_type="process"))


@pytest.mark.parametrize("timeout", [-1, "60", float("nan"), True])
def test_a_senseless_timeout_is_refused(photos, timeout):
    with pytest.raises(catalog.ConfigError, match="mine: timeout must be a number of seconds"):
        in_order(timeout=timeout)


@pytest.mark.slow
def test_packing_names_a_read_that_hangs(photos, tmp_path):
    with replaced(photos / "0.jpg", os.mkfifo), pytest.raises(SystemExit, match=r"0\.jpg.*timeout"):
        outcome_in_child(lambda: invoke("pack", "mine", tmp_path / "out", "--timeout", 5))

    assert not list((tmp_path / "out").iterdir())


STUCK = """
import sys, catalog, catalog.parallel.threads as threads
threads._GRACE_SECONDS = 0.2
def read(record):
    print(flush=True)
    open(sys.argv[1])
for batch in catalog.build_loader("demo_classes_val", batch_size=1, mapper=read, timeout=None):
    pass
"""


@pytest.mark.slow
def test_ctrl_c_ends_a_program_whose_read_hangs(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with subprocess.Popen(
        [sys.executable, "-c", STUCK, tmp_path / "fifo"],
        env=environment(),
        stdout=subprocess.PIPE,
        # A test runner in the background ignores SIGINT, and children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as program:
        program.stdout.readline()
        program.send_signal(signal.SIGINT)
        try:
            assert program.wait(120) == -signal.SIGINT
        finally:
            program.kill()


@pytest.mark.parametrize("options", [{}, {"transform": lambda image: image.resize((8, 8))}])
def test_a_passing_fault_gives_the_same_record(photos, options, caplog, monkeypatch):
    expected = list(in_order(**options))

    with replaced(photos / "3.jpg", fails_with_eio) as restore:
        monkeypatch.setattr(logging.getLogger("catalog"), "filters", [lambda _: restore()])
        loader = in_order(max_bad=5, **options)

        assert_same(list(loader), expected)
    assert loader.bad_records == 0
    assert f"{photos}/3.jpg" in caplog.text
    assert "Input/output error. Trying again" in caplog.text


@both_kinds
def test_a_lasting_fault_is_never_substituted_and_loses_no_batch(photos, impatient, worker_type):
    expected, delivered = list(in_order()), []
    loader = in_order(max_bad=5, worker_type=worker_type)

    with (
        replaced(photos / "5.jpg", fails_with_eio),
        pytest.raises(catalog.DataError, match=r"mine: record 5 .*5\.jpg.*Check the.*6 times"),
    ):
        delivered.extend(loader)

    assert_same([*delivered, *loader], expected)


def test_a_users_mapper_is_tried_again_with_the_same_key(photos, impatient):
    tries = []

    def flaky(record, key):
        tries.append(key)
        if tries.count(key) < 3:
            raise OSError(errno.ESTALE, "Stale file handle")
        return {"key": str(key)}

    expected = list(in_order(mapper=lambda record, key: {"key": str(key)}))

    assert_same(list(in_order(mapper=flaky)), expected)
    assert len(tries) == 36


def test_indexing_outlasts_a_passing_fault(impatient):
    faults = iter([OSError(errno.EIO, "Input/output error")])

    @catalog.register_format("flaky")
    def read(source):
        yield pa.table({"caption": ["first"]})
        for fault in faults:
            raise fault
        yield pa.table({"caption": ["last"]})

    catalog.register("mine", source={"format": "flaky"})

    assert [record["captions"] for record in catalog.get("mine")] == [["first"], ["last"]]


@pytest.mark.parametrize("name", ["coco", "csv", "json", "tar", "gzip", "cifar", "flickr"])
def test_the_built_in_formats_outlast_a_passing_fault(tmp_path, name, monkeypatch):
    sample(name).write(tmp_path / "data")
    expected = sample(name).read(tmp_path / "data")

    with replaced(tmp_path / "data" / next(iter(sample(name).files)), fails_with_eio) as restore:
        monkeypatch.setattr(logging.getLogger("catalog"), "filters", [lambda _: restore()])

        assert sample(name).read(tmp_path / "data") == expected
