#!/usr/bin/env python3
"""Compare cohort on threads, cohort on processes and PyTorch's DistributedDataParallel.

The three take turns on the same CPUs of this machine, with the same global batch. Every figure is
the median over the rounds.

    scripts/build
    bench/compare.py --install --peers torch      # once
    bench/scaling.py guide-cnn small-cnn
"""

import argparse
import os

import compare

MODELS = ["guide-cnn", "small-cnn"]
# Open MPI otherwise refuses root, and more processes than physical cores.
OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


def commands(args: argparse.Namespace, model: str) -> dict[str, list[str]]:
    job = ["--model", model, "--steps", str(args.steps or compare.BUILT_IN_STEPS[model])]
    count = str(args.processes)
    cohort = [str(args.cohort), "bench", *job]
    torch = [str(compare.interpreter(args, "torch")), str(compare.HERE / "peer.py"), *job]
    return {
        "threads": [*cohort, "--threads", count],
        "processes": [args.mpirun, "-n", count, "--bind-to", "none", *cohort, "--threads", "1"],
        "torch DDP": [*torch, "--peer", "torch", "--processes", count, "--threads", "1"],
    }


def report(runs: dict[str, list[compare.Measurement]]) -> None:
    compare.print_table(runs)
    threads, processes, torch = (compare.median(each) for each in runs.values())
    print(f"  processes: {threads.step_ms / processes.step_ms:.2f} of the speed of threads")
    print(f"             {torch.step_ms / processes.step_ms:.2f} times that of torch DDP")
    print(f"             {processes.bytes_sent:,.0f} bytes sent per step by each\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("models", nargs="*", help=f"built-in models (default: {' '.join(MODELS)})")
    add("--processes", type=compare.positive, default=2, help="and so threads (default: 2)")
    add("--mpirun", default="mpirun", metavar="PATH", help="of the MPI that cohort was built with")
    compare.add_shared_arguments(parser, ["torch"])
    args = parser.parse_args()
    if not set(args.models) <= set(compare.BUILT_IN_STEPS):
        parser.error(f"the models are {', '.join(compare.BUILT_IN_STEPS)}")
    compare.check_programs(parser, args, ["torch"])
    compare.keep_to_cpus(parser, args.processes)

    os.environ.update(OPEN_MPI_SETTINGS)
    for model in args.models or MODELS:
        runs = compare.take_turns(commands(args, model), args.rounds)
        print(f"{model}: float32, CPUs {args.processes}, rounds {args.rounds}")
        report(runs)


if __name__ == "__main__":
    main()
