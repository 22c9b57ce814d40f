"""The ServerApp: the same run as `fednews simulate`, with its clients on SuperNodes."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fednews.server.flower import FlowerTransport
from fednews.shared.errors import InputError
from fednews.simulations.display import ConsoleProgress, plain_console, show_run
from fednews.simulations.flower.job import Job
from fednews.simulations.simulation import simulate

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    console = plain_console()
    try:
        job = Job.of(context)
        console.print(f"Data: {job.data}")
        report = simulate(
            job.data,
            job.out,
            job.config,
            overwrite=job.overwrite,
            progress=ConsoleProgress(console),
            connect=lambda: FlowerTransport(grid),
        )
    except (InputError, OSError) as error:
        failure = str(error)
    else:
        show_run(console, report, job.out)
        return
    # `flwr run` exits with 0 whatever happens, and marks a run as failed only if it raises.
    console.print(f"fednews failed, and wrote no run. error: {failure}")
    raise InputError(failure)
