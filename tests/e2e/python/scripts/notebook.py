"""Runs the cells of a JSON list in a real Jupyter kernel, and prints what became of each.

A cell that prints "interrupt me" is interrupted.
"""

import json
import sys

from jupyter_client.manager import KernelManager

manager = KernelManager(transport="ipc", ip="kernel")
manager.start_kernel()
client = manager.client()
client.start_channels()
client.wait_for_ready(60)
outcomes = []
try:
    for cell in json.loads(sys.argv[1]):
        printed = []

        def watch(message, printed=printed):
            printed.append(text := message["content"].get("text", ""))
            if "interrupt me" in text:
                manager.interrupt_kernel()

        reply = client.execute_interactive(cell, output_hook=watch, timeout=90)["content"]
        outcome = {name: reply.get(name) for name in ("ename", "evalue")}
        outcomes.append({**outcome, "printed": "".join(printed)})
finally:
    manager.shutdown_kernel(now=True)
print(json.dumps(outcomes))
