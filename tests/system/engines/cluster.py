"""A real Ray cluster that cannot leave this host.

Left alone, Ray probes a public DNS server and cloud metadata addresses, and sends a report even with usage
statistics off. So it runs only in a namespace with nothing but `lo`, and with each of those switched off.
"""

import json
import secrets
import sys
import textwrap
from pathlib import Path

from support import PATIENCE_S, Machine

HEAD = "127.0.0.1:6379"
REPORT_PORT = 6378

SWITCHES = {
    # Despite its name, this works on Linux too. It makes the node's address loopback, with no DNS probe.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{REPORT_PORT}/",
}

ONLY_ON_LOOPBACK = """
import json, os, signal, socket, sys, time
assert [name for _, name in socket.if_nameindex()] == ["lo"]
import ray
"""

# With RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0, `ray start` can start only a head node, so this uses Ray's class
# for several nodes on one host.
NODES = f"""{ONLY_ON_LOOPBACK}
from ray.cluster_utils import Cluster
cluster, head_only = Cluster(), dict(gcs_server_port=6379)
for environ, resources in json.loads(sys.argv[1]):
    os.environ.clear()
    os.environ.update(environ)
    cluster.add_node(resources=resources, num_cpus=4, include_dashboard=False, **head_only)
    head_only = {{}}
print(json.dumps(cluster.address), flush=True)
input()
"""

PRELUDE = f"""{ONLY_ON_LOOPBACK}
import hwlease
from hwlease.integrations.ray import current_lease, remote
channel, sys.stdout = sys.stdout, sys.stderr  # Ray prints its warnings.
ray.init(address={HEAD!r}, log_to_driver=False)

def send(value):
    print(json.dumps(value), file=channel, flush=True)

def describe_worker():
    devices = os.environ.get("HWLEASE_DEVICES")
    return {{"node": os.environ["NODE"], "pid": os.getpid(), "devices": devices and devices.split(",")}}
"""


class Node(Machine):
    """A machine with a store of its own. A Machine inherits no variables, so RAY_ADDRESS is unset."""

    def __init__(self, folder, **variables):
        super().__init__(folder)
        self.environ |= SWITCHES | variables | {"NODE": self.folder.name}
        # Ray asks the metadata addresses which cloud it is in unless this file exists.
        (home := Path(self.environ["HOME"])).mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")


class Cluster:
    """A Ray cluster that ends with its namespace. `folder` holds Ray's sockets, so its path must be short."""

    def __init__(self, namespace, folder, nodes):
        self._enter, self._head = namespace.enter, nodes[0]
        self.nodes = {node.folder.name: node for node in nodes}
        token, node_specs = secrets.token_hex(32), []
        for name, node in self.nodes.items():
            node.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token, "RAY_TMPDIR": folder}
            # A node with a TPU would look it up at Google's metadata address.
            node_specs.append((node.environ, node.json("ray-resources") | {"TPU": 0, name: 100}))
        self.start("-m", "http.server", "--bind", "127.0.0.1", str(REPORT_PORT))
        assert Driver(self.start("-c", NODES, json.dumps(node_specs))).receive() == HEAD

    def start(self, *arguments):
        """Run Python on the head node."""
        return self._head.start([*self._enter, sys.executable, *arguments])

    def start_driver(self, program):
        return Driver(self.start("-c", PRELUDE + textwrap.dedent(program)))


class Driver:
    """A program on the cluster. It sends values to the test with `send`, and waits for it with `input`."""

    def __init__(self, process):
        self._process = process

    def receive(self):
        line = self._process.stdout.readline()
        assert line, self._process.stderr.read()
        return json.loads(line)

    def resume(self):
        print(file=self._process.stdin, flush=True)

    def __enter__(self):
        return self

    def __exit__(self, error, *details):
        _, stderr = self._process.communicate(timeout=PATIENCE_S)
        assert error or self._process.returncode == 0, stderr
