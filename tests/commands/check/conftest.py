import contextlib
import io
import json

import pytest

from catalog.cli import main


@pytest.fixture
def check():
    """The JSON reports of `catalog check`, with findings by kind. The exit status must agree."""

    def run(*arguments):
        with contextlib.redirect_stdout(io.StringIO()) as output, pytest.raises(SystemExit) as end:
            main(["check", "--json", *map(str, arguments)])
        assert end.value.code in (0, 1), end.value.code
        result = json.loads(output.getvalue())
        reports = result["datasets"]
        faults = [f for report in reports for f in report["findings"] if f["severity"] == "fault"]
        assert (end.value.code, result["ok"]) == ((1, False) if faults else (0, True))
        for report in reports:
            report["findings"] = {finding["kind"]: finding for finding in report["findings"]}
            report["flagged"] = {
                kind: (finding["severity"], [example["index"] for example in finding["examples"]])
                for kind, finding in report["findings"].items()
                if kind != "cannot_map"  # Many tests have no need of a fitting mapper.
            }
        return reports if len(reports) > 1 else reports[0]

    return run
