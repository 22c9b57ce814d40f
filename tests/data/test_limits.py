"""Files past the stated limits are refused by the command, in a process with little memory."""

import gzip
import subprocess
import sys

import pytest

from local_gateway import FEDNEWS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on data")
CAP_KB = 1_500_000
START = b"1\tU1\t3/4/2024 1:05:09 PM\t"


def packed(start, piece, megabytes):
    """A gzip file may have many members, so a vast one is quick to make."""
    return gzip.compress(start) + gzip.compress(piece * (10**6 // len(piece))) * megabytes


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (packed(START, b"N1 ", 4000), "over 1,000,000 characters"),
        (packed(START + b'"', b"N1\n", 4000), "expected 5 tab-separated fields"),
        (packed(b"", START + b"N1\t" + b"N1-0 " * 10_001 + b"\n", 4000), "over 10,000 candidates"),
        (packed(b"", START + b"N1 " * 100_001 + b"\tN1-1\n", 4000), "over 100,000 clicks"),
        (packed(b"", b" " * 999 + b"\n", 4000), "unpacks to over"),
    ],
    ids=["line", "open quote", "candidates", "history", "unpacked size"],
)
def test_four_gigabytes_past_a_limit_are_refused_under_a_memory_cap(tmp_path, content, cause):
    (tmp_path / "news.tsv").write_text("N1\tfood\tbaking\tRye\n")
    (tmp_path / "behaviors.tsv.gz").write_bytes(content)
    script = f'ulimit -d {CAP_KB} && POLARS_MAX_THREADS=2 exec "$@"'
    command = ["sh", "-c", script, "sh", FEDNEWS, "inspect", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr[-500:]
    assert cause in result.stderr
