"""Runs the cells that come on stdin in a real Jupyter kernel, and prints what a notebook would show.

Each line, both ways, is JSON. The cell `null` interrupts the kernel, and `"%restart"` restarts it.
"""

import json
import sys
import threading

from jupyter_client.manager import start_new_kernel

manager, client = start_new_kernel(startup_timeout=240)


def show(message):
    kind, content = message["msg_type"], message["content"]
    if kind == "stream":
        print(json.dumps({content["name"]: content["text"]}), flush=True)
    elif kind == "execute_result":
        print(json.dumps({"result": content["data"]["text/plain"]}), flush=True)
    elif kind == "error":
        print(json.dumps({"error": f"{content['ename']}: {content['evalue']}"}), flush=True)


def run(cell):
    if cell == "%restart":
        manager.restart_kernel()
        client.wait_for_ready(240)
    else:
        client.execute_interactive(cell, output_hook=show, stop_on_error=False)
    print("null", flush=True)


for cell in map(json.loads, sys.stdin):
    if cell is None:
        manager.interrupt_kernel()
    else:
        threading.Thread(target=run, args=(cell,)).start()
manager.shutdown_kernel()
