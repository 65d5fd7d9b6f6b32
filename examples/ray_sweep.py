"""Try several learning rates on a Ray cluster, with one device for each trial, and gather the reports.

    ray start --head --resources="$(hwlease ray-resources)"              # on one node
    ray start --address=HEAD:6379 --resources="$(hwlease ray-resources)"  # on each of the others
    python examples/ray_sweep.py HEAD:6379

Without accelerators, export HWLEASE_SIMULATE=4 on each node first.
"""

import argparse
import json
import sys
import tempfile

import ray

from hwlease.integrations.ray import current_lease, remote

RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)

# This script takes the place of your train.py. It runs gradient descent on (w - 3)² and prints the loss.
TRAIN = """
import sys
rate, w = float(sys.argv[1]), 0.0
for _ in range(20):
    w -= rate * 2 * (w - 3)
print((w - 3) ** 2)
"""


@remote(devices=1)
def trial(rate: float) -> dict[str, object]:
    """Run the training script under this task's lease, and return its rate, final loss and report."""
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, "-c", TRAIN, str(rate)]
        report = current_lease().spawn(command, stdout=output, time_limit=600).wait()
        output.seek(0)
        loss = float(output.read()) if report.exit_code == 0 else None
    return {"rate": rate, "loss": loss, "report": report.to_dict()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("address", help="the cluster's head, as HOST:PORT")
    parser.add_argument("--output", default="sweep.json", help="where the reports go")
    args = parser.parse_args()

    ray.init(address=args.address)
    trials = ray.get([trial.remote(rate) for rate in RATES])
    with open(args.output, "w") as file:
        json.dump(trials, file, indent=2)

    for each in trials:
        report = each["report"]
        # lease_j is the energy of the hardware that only this job could use, so it can be summed over trials.
        # total_j cannot, because it includes hardware that jobs share.
        joules = report["energy"]["lease_j"]
        energy = "energy not measured" if joules is None else f"{joules:.0f} J"
        print(f"rate {each['rate']}: loss {each['loss']} ({report['host']}, {report['wall_s']} s, {energy})")


if __name__ == "__main__":
    main()
