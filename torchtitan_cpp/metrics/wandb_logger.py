"""Passes a run's config and metrics from `titan` to Weights & Biases. wandb_logger.cc embeds this script.

Each line is a JSON object: first the run, then its metrics, and if it ends in good order, {"complete": BOOL}.
"""

import json
import os
import sys

import wandb


def main() -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nothing reads the output
    start = json.loads(sys.stdin.readline())
    run = wandb.init(
        id=start["id"],
        resume=None if os.getenv("WANDB_RESUME") else "allow",
        config=start["config"],
        allow_val_change=True,
        dir=os.getenv("WANDB_DIR", start["folder"]),
        # The second and third variables are torchtitan's.
        project=os.getenv("WANDB_PROJECT", "torchtitan"),
        entity=os.getenv("WANDB_ENTITY", os.getenv("WANDB_TEAM")),
        name=os.getenv("WANDB_NAME", os.getenv("WANDB_RUN_NAME")),
    )
    # W&B's own step cannot go back, as that of a run does when it resumes from a checkpoint.
    run.define_metric("*", step_metric="step")
    is_complete = False
    for line in sys.stdin:
        values = json.loads(line) if line.endswith("\n") else {}
        if "complete" in values:
            is_complete = values["complete"]
            break
        run.log(values)
    run.finish(exit_code=0 if is_complete else 1)


if __name__ == "__main__":
    main()
