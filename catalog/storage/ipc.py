"""Opens Arrow IPC files and streams in place, and explains those that cannot be opened."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from catalog.errors import DataError

_FILE_MAGIC = b"ARROW1"
_MESSAGE_START = b"\xff\xff\xff\xff"
_STREAM_END = _MESSAGE_START + b"\0\0\0\0"
_CUT_SHORT = "it is cut short or damaged. Copy or write it again"
_IMPOSTORS = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the data. Run `git lfs pull`",
    b"PAR1": "it is a Parquet file, not an Arrow file. Set `format: parquet`",
}


class MappedFile:
    """An Arrow file in memory that the system pages in on demand. It holds no descriptor."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with pa.memory_map(str(path)) as mapping:
                self._bytes = mapping.read_buffer()
        except OSError as error:
            raise self._refusal(f"{error}. Check the path and its permissions") from None
        self._is_stream = self._recognise()

    def table(self) -> pa.Table:
        """All rows. Unless the file is compressed, this copies nothing."""
        try:
            table = self._reader().read_all()
            table.validate()
        except (pa.ArrowException, OSError) as error:
            raise self._refusal(f"{_CUT_SHORT} ({error})") from None
        return table

    def batches(self) -> Iterator[pa.RecordBatch]:
        try:
            reader = self._reader()
            if self._is_stream:
                yield from reader
            else:
                yield from map(reader.get_batch, range(reader.num_record_batches))
        except (pa.ArrowException, OSError) as error:
            raise self._refusal(f"{_CUT_SHORT} ({error})") from None

    def is_compressed(self) -> bool:
        """pyarrow does not say, but decompressed buffers lie outside the mapping."""
        first = next((batch for batch in self.batches() if batch.num_rows), None)
        mapped = range(self._bytes.address, self._bytes.address + self._bytes.size)
        return first is not None and any(
            buffer is not None and buffer.size and buffer.address not in mapped
            for column in first.columns
            for buffer in column.buffers()
        )

    def _reader(self) -> pa.RecordBatchFileReader | pa.RecordBatchStreamReader:
        return (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(self._bytes)

    def _recognise(self) -> bool:
        """Whether the file is a stream; an error if it is no whole Arrow file at all."""
        head, tail = self._bytes[:32].to_pybytes(), self._bytes[-8:].to_pybytes()
        if head.startswith(_FILE_MAGIC):
            return False
        if head.startswith(_MESSAGE_START):
            # A stream that was cut between two batches would read as a shorter dataset.
            if tail != _STREAM_END:
                raise self._refusal(_CUT_SHORT)
            return True
        causes = (cause for magic, cause in _IMPOSTORS.items() if head.startswith(magic))
        other = "it is not an Arrow file. Check `format`" if head else "it is empty. Copy it again"
        raise self._refusal(next(causes, other))

    def _refusal(self, cause: str) -> DataError:
        return DataError(f"cannot read {self.path}: {cause}.")
