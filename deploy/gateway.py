"""Run study.toml on Dask Gateway. Paste this into a notebook cell. See docs/deploy.md."""

import dask
from dask_gateway import Gateway

from canopyscale import Study

study = Study.from_file("study.toml")

# The address and the login come from Dask's configuration, which a JupyterHub usually fills in.
with Gateway() as gateway, gateway.new_cluster() as cluster, cluster.get_client() as client:
    if client.run_on_scheduler(dask.config.get, "distributed.scheduler.http.routes"):
        raise RuntimeError(
            "This gateway serves a cluster's HTTP routes without a login. Ask its administrator "
            "for the settings in deploy/gateway_server.py."
        )
    cluster.adapt(minimum=1, maximum=100)
    result = study.run()

print(result)
