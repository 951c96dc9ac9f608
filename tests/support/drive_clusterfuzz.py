"""Has ClusterFuzz's own libFuzzer engine do one job on the launcher in a bundle, and prints the outcome as JSON.

Usage: drive_clusterfuzz.py BUNDLE fuzz CORPUS CRASHES SECONDS | reproduce FILE | merge OUT IN... | minimize FILE OUT
"""

import json
import sys
from typing import Any

import clusterfuzz.environment
import clusterfuzz.fuzz
import clusterfuzz.stacktraces

PATIENCE = 200


def parsed(log: str) -> dict[str, Any]:
    crash = clusterfuzz.stacktraces.StackParser().parse(log)
    return {"type": crash.crash_type, "state": crash.crash_state.splitlines(), "log": log}


def do(engine: Any, bundle: str, launcher: str, job: str, arguments: list[str]) -> dict[str, Any]:
    if job == "fuzz":
        corpus, crashes, seconds = arguments
        result = engine.fuzz(launcher, engine.prepare(corpus, launcher, bundle), crashes, int(seconds))
        return {"crashes": [crash.input_path for crash in result.crashes], "stats": result.stats, **parsed(result.logs)}
    if job == "merge":
        result = engine.minimize_corpus(launcher, [], arguments[1:], arguments[0], None, PATIENCE)
        return {"stats": result.stats, "log": result.logs}
    if job == "minimize":
        result = engine.minimize_testcase(launcher, [], arguments[0], arguments[1], PATIENCE)
    else:
        result = engine.reproduce(launcher, arguments[0], ["-rss_limit_mb=2560", "-timeout=20"], PATIENCE)
    return {"status": result.return_code, **parsed(result.output)}


def main() -> None:
    bundle, job, *arguments = sys.argv[1:]
    [launcher] = clusterfuzz.fuzz.get_fuzz_targets(bundle)
    with clusterfuzz.environment.Environment("libfuzzer", "address", launcher):
        print(json.dumps(do(clusterfuzz.fuzz.get_engine("libFuzzer"), bundle, launcher, job, arguments)))


if __name__ == "__main__":
    main()
