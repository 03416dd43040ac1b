"""Time Keylime's verifier on DIR/log, an IMA log that leads to the value in DIR/pcr, and print its rates as JSON.

Only its function for a list of measurements is timed, with no quote, database or HTTP around it: in Keylime's favour.
"""

import argparse
import copy
import os
import sys
import time
import types
from pathlib import Path

import common

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dir", type=Path)
parser.add_argument("rounds", type=int)
args = parser.parse_args()

tools = common.venv("keylime", "keylime==7.14.3", "cryptography", "jsonschema", "lark", "packaging", "pyyaml")
if Path(sys.prefix) != tools.parent:
    os.execv(tools / "python", [str(tools / "python"), "-B", *sys.argv])

# It is imported to check a policy's signature, of which there is none, and needs a C library.
sys.modules["gpg"] = types.ModuleType("gpg")

from keylime.common.algorithms import Hash
from keylime.ima import ima

lines = (args.dir / "log").read_text().splitlines()
pcr = (args.dir / "pcr").read_text()
policy = copy.deepcopy(ima.EMPTY_RUNTIME_POLICY)
policy["digests"] = {path: [digest.removeprefix("sha256:")] for *_, digest, path in map(str.split, lines)}


def rate() -> float:
    began = time.process_time()
    replayed, failure = ima.process_measurement_list(None, lines, policy, pcrval=pcr, hash_alg=Hash.SHA256)
    elapsed = time.process_time() - began
    if failure or replayed != pcr:
        common.die("Keylime refused the log")
    return len(lines) / elapsed


common.emit(keylime=[rate() for _ in range(args.rounds)])
