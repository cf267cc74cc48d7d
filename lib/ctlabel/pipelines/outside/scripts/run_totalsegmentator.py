"""Runs TotalSegmentator, with its usage reports off.

It runs in the tool's own environment, without ctlabel: SETTINGS INPUT OUTPUT labels a scan, and SETTINGS alone writes
about.json with the name of each value and what the operator should know.
"""

import json
import sys
from pathlib import Path

import torch
from totalsegmentator import python_api
from totalsegmentator.config import set_config_key, setup_totalseg
from totalsegmentator.map_to_binary import class_map, commercial_models

if __name__ == "__main__":
    settings, *paths = json.loads(sys.argv[1]), *sys.argv[2:]
    task = settings.get("task", "total")
    if task not in class_map:
        sys.exit(f"TotalSegmentator has no task {task}. It has {', '.join(class_map)}.")
    if paths:
        if setup_totalseg()["send_usage_stats"]:
            set_config_key("send_usage_stats", False)
        device = "gpu" if torch.cuda.is_available() else "cpu"
        is_fast = settings.get("fast") == "yes"
        python_api.totalsegmentator(
            paths[0], paths[1], ml=True, task=task, fast=is_fast, device=device, nr_thr_saving=1
        )
    else:
        notes = [
            "TotalSegmentator downloads a task's weights when that first runs. Each run turns its usage reports off.",
            f"The task {task} needs {'a' if task in commercial_models else 'no'} licence number from its makers. "
            f"These need one, which totalseg_set_license sets: {', '.join(commercial_models)}.",
        ]
        Path("about.json").write_text(json.dumps({"names": class_map[task], "notes": notes}))
