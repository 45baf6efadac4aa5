"""For the administrator of a Dask Gateway: settings to add to the server's configuration."""

c = get_config()  # noqa: F821 (the server defines it)

c.ClusterConfig.worker_cores = 1
c.ClusterConfig.worker_memory = "2G"

# The gateway guards its API with a login and each scheduler with mutual TLS, but it passes on a
# cluster's dashboard and HTTP routes to anyone. So there are none.
c.ClusterConfig.scheduler_cmd = ["dask", "scheduler", "--no-dashboard"]
c.ClusterConfig.worker_cmd = ["dask", "worker", "--no-dashboard"]
c.ClusterConfig.environment = {
    "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES": "[]",
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
}
