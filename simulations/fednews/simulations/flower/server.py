"""The ServerApp: the same run as `fednews simulate`, with its clients on SuperNodes."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fednews.shared.errors import InputError

GPU_FLAG = "--federation-config client-resources-num-gpus=1"
app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run the job, and print its results to the run's log."""
    # Late, because nodes load this module too, in a new process for each message.
    from fednews.server.flower.transport import FlowerTransport
    from fednews.server.hardware import Hardware
    from fednews.simulations.cli.display import ConsoleProgress, plain_console, show_run
    from fednews.simulations.flower.curve import FlowerCurve
    from fednews.simulations.flower.job import Job
    from fednews.simulations.simulation import simulate

    console = plain_console()
    curve = FlowerCurve(console.print)
    try:
        job = Job.of(context)
        console.print(f"Data: {job.data}\nRun: {job.out}")
        if Hardware.choose(job.config.device).device.type == "cuda":
            console.print("Simulated nodes see the GPU only with " + GPU_FLAG)
        report = simulate(
            job.data,
            job.out,
            job.config,
            overwrite=job.overwrite,
            callback=curve.add if job.config.eval_every or job.tensorboard else None,
            tensorboard=job.tensorboard,
            progress=ConsoleProgress(console),
            tell=console.print,
            connect=lambda: FlowerTransport(grid, job.config, console.print, job.config.seed),
        )
    except (InputError, OSError) as error:
        failure = str(error)
    else:
        curve.finish()
        show_run(console, report, job.out)
        return
    # `flwr run` exits with 0 whatever happens, and marks a run as failed only if it raises.
    console.print(f"fednews failed, and wrote no run. error: {failure}")
    raise InputError(failure)
