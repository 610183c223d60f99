"""Finds which part of the method `full` earns its gain on arithmetic."""

import argparse
from pathlib import Path

from arith.task import make_task
from keras_constraints import experiments

METHODS = [
    experiments.Method("soft-and-agreement", agree=True),
    experiments.Method("full-without-projection", agree=True, phase_2="full"),
    experiments.Method("full-without-agreement", project=True, phase_2="full"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/agreement"))
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--weights", type=float, nargs="+", default=[10])
    args = parser.parse_args()
    experiments.start_tensorflow()
    task = make_task(20_000, recipe_name="adam", steps=args.steps)
    results = experiments.compare(task, args.out, METHODS, weights=args.weights)
    for name, result in results["methods"].items():
        accuracy = result["test"]["accuracy"]
        print(f"{name}: {accuracy['mean']:.1%} ± {accuracy['std']:.1%}")


if __name__ == "__main__":
    main()
