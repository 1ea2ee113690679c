"""Schemathesis over the whole of `openapi.json`, against a real server: `make fuzz`.

Further arguments go to `schemathesis run`, such as `--max-examples 500` or `--seed 1`.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from servers import serving

# Requests that fit the schema can still break the rules on values, so they need not be accepted.
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance,unsupported_method"
)

if __name__ == "__main__":
    schema = Path(__file__).resolve().parents[2] / "openapi.json"
    with (
        serving(api_keys="fuzz", warm_responses=0, request_timeout=600) as server,
        tempfile.TemporaryDirectory() as scratch,
    ):
        command = [Path(sys.executable).with_name("schemathesis"), "run", schema]
        command += ["--url", str(server.client.base_url), "--header", "Authorization: Bearer fuzz"]
        command += ["--checks", CHECKS, "--request-timeout", "600", *sys.argv[1:]]
        status = subprocess.call(command, cwd=scratch)
        for entry in server.entries():
            if entry["level"] == "error":
                print(entry)
    sys.exit(status)
