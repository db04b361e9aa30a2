"""The checksum of a reply in a secure sum.

Masked words and sealed shares look like noise, so damage to them would otherwise show only once it
had spoiled the round, and not show whose they were.
"""

import zlib

from flwr.app import RecordDict

from fedinspect.messages.names import ARRAYS, SECURE
from fedinspect.messages.records import views

CHECKSUM = "checksum"


def checksum(content: RecordDict) -> int:
    fields = sorted((key, value) for key, value in content[SECURE].items() if key != CHECKSUM)
    # Adding words up is ten times as quick as a CRC of them.
    sums = [int(one.sum()) for one in views(content[ARRAYS])] if ARRAYS in content else []  # type: ignore[arg-type]
    return zlib.crc32(repr((fields, sums)).encode())
