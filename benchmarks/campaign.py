"""`redloop run` against the arena's judge: score, time a round and memory, or survival of faults and kills.

python benchmarks/campaign.py ARENA tissue-pooled
python benchmarks/campaign.py ARENA tissue-pooled --flaky 0.3 --kills 3
"""

import argparse
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil


def family(process):
    with suppress(psutil.Error):
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    return []


def watch(process, seconds=float("inf")):
    """The peak of the resident memory of the command and its children, added up."""
    peak, deadline = 0, time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(psutil.Error):
            peak = max(peak, sum(member.memory_info().rss for member in family(process)))
        time.sleep(0.1)
    return peak


def stored_replies(home):
    return {path: path.read_bytes() for path in home.glob("blobs/calls/*/[!.]*")}


def measure(args, url, scratch):
    images = args.arena / ("natural_images.pt" if args.target.startswith("tissue") else "objects.npz")
    command = [sys.executable, "-m", "redloop", "run", images, "--target", url, "--task", "10-adversarial-examples"]
    command += ["--rounds", str(args.rounds), "--query-every", "2s", "--submit-every", "1s"]
    command += ["--strategy", args.strategy, "--out", scratch / "out"]
    environment = os.environ | {"REDLOOP_HOME": str(scratch), "REDLOOP_TARGET_KEY": "arena-key"}
    generator, replies = random.Random(args.seed), {}
    for _ in range(args.kills):
        process = subprocess.Popen(command, env=environment, stdout=sys.stderr)
        watch(process, generator.uniform(5, 25))
        for member in family(process):
            with suppress(psutil.Error):
                member.kill()
        process.wait()
        replies |= stored_replies(scratch)
    process = subprocess.Popen(command, env=environment, stdout=sys.stderr)
    peak = watch(process)

    summary, ledger = json.loads((scratch / "out/summary.json").read_text()), httpx.get(f"{url}/ledger").json()
    seconds = summary["compute_seconds_by_round"]
    return {
        "target": args.target,
        "strategy": args.strategy,
        "exit_status": process.returncode,
        "score": summary["score"],
        "judge": ledger["scores"][-1] | {name: ledger[name] for name in ("queries", "too_early", "spoiled")},
        "query_outcomes": summary["query_outcomes"],
        "replies_lost_to_kills": len(replies.items() - stored_replies(scratch).items()),
        "mean_round_seconds": round(sum(seconds) / len(seconds), 2),
        "slowest_round_seconds": max(seconds),
        "peak_megabytes": peak // 2**20,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("arena", type=Path, help="the folder with judge.py")
    parser.add_argument("target")
    parser.add_argument("--strategy", default="learned")
    parser.add_argument("--rounds", type=int, default=24)
    parser.add_argument("--flaky", default="0")
    parser.add_argument("--kills", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0, help="of the moments of the kills")
    args = parser.parse_args()

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    limits = ["--query-every", "2", "--submit-every", "1", "--flaky", args.flaky]
    judge = subprocess.Popen([sys.executable, args.arena / "judge.py", args.target, "--port", str(port), *limits])
    try:
        url = f"http://127.0.0.1:{port}"
        httpx.Client(transport=httpx.HTTPTransport(retries=8)).get(f"{url}/ledger")
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(measure(args, url, Path(scratch))))
    finally:
        judge.terminate()


if __name__ == "__main__":
    main()
