"""The recipes in deploy/, as far as they can be checked without their engines."""

import os
import runpy
import shlex
import socket
import ssl
import stat
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import yaml
from dask.utils import parse_timedelta
from distributed import Client
from distributed.security import Security

from tests.study.test_clusters import process

DEPLOY = Path(__file__).parents[2] / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
ITEMS = yaml.safe_load((DEPLOY / "kubernetes.yaml").read_text())["items"]
KINDS = {item["kind"]: item["spec"] for item in ITEMS}
PODS = {
    "scheduler": KINDS["DaskCluster"]["scheduler"]["spec"],
    "worker": KINDS["Deployment"]["template"]["spec"],
    "study": KINDS["Job"]["template"]["spec"],
}


def make_certificate(folder):
    subprocess.run([DEPLOY / "make-certificate", folder], check=True, capture_output=True)
    return folder


def showing(identity, trusted):
    return Security(
        tls_ca_file=str(trusted / "certificate.pem"),
        tls_client_cert=str(identity / "certificate.pem"),
        tls_client_key=str(identity / "key.pem"),
    )


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("deploy") / "tls")


@pytest.fixture(scope="module")
def composed(tls):
    """Compose's commands and Dask settings as loopback processes: their client, and their ids."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = tls.parent / "dask.yaml"
    settings.write_text((DEPLOY / "dask.yaml").read_text().replace("/run/tls", str(tls)))
    options = {"env": os.environ | {"DASK_CONFIG": str(settings)}, "cwd": tls.parent}
    with ExitStack() as stack:
        pids = []
        for name in "scheduler", "worker":
            line = SERVICES[name]["command"].replace("//scheduler", "//127.0.0.1")
            words = [*shlex.split(line.replace("8786", str(port))), "--host", "127.0.0.1"]
            pids.append(stack.enter_context(process([sys.executable, "-m", *words], **options)).pid)
        address, security = f"tls://127.0.0.1:{port}", showing(tls, tls)
        with Client(address, security=security, set_as_default=False, timeout=90) as client:
            client.wait_for_workers(1, timeout=90)
            yield client, pids


def test_a_key_is_private_and_never_overwritten(tls):
    key = (tls / "key.pem").read_bytes()
    assert stat.S_IMODE((tls / "key.pem").stat().st_mode) == 0o600
    with pytest.raises(subprocess.CalledProcessError):
        make_certificate(tls)
    assert (tls / "key.pem").read_bytes() == key


def test_a_holder_of_the_key_gets_single_threaded_workers_of_2_gb(composed):
    client, _ = composed
    assert client.submit(abs, -3).result() == 3
    (worker,) = client.scheduler_info()["workers"].values()
    assert (worker["nthreads"], worker["memory_limit"]) == (1, 2e9)


@pytest.mark.parametrize("stranger", ["plain", "no certificate", "another certificate"])
def test_the_scheduler_refuses_strangers(composed, tls, tmp_path, stranger):
    port = int(composed[0].scheduler.address.rpartition(":")[2])

    def greeting(context):
        with socket.create_connection(("127.0.0.1", port), timeout=30) as plain:
            try:
                if context is None:
                    plain.sendall(bytes(64))
                    return plain.recv(64, socket.MSG_WAITALL)[7:]  # after any TLS alert
                with context.wrap_socket(plain) as secured:
                    return secured.recv(1)
            except (ssl.SSLError, ConnectionError):
                return b""

    def context_of(identity):
        return showing(identity, tls).get_connection_args("client")["ssl_context"]

    anonymous = ssl.create_default_context(cafile=tls / "certificate.pem")
    anonymous.check_hostname = False
    other = context_of(make_certificate(tmp_path / "other"))
    contexts = {"plain": None, "no certificate": anonymous, "another certificate": other}
    assert greeting(context_of(tls))
    assert not greeting(contexts[stranger])


def test_http_ports_are_on_loopback_and_have_no_routes(composed):
    client, pids = composed
    ports = [client.scheduler_info()["services"]["dashboard"]]
    ports += [each["services"]["dashboard"] for each in client.scheduler_info()["workers"].values()]
    family = [psutil.Process(pid) for pid in pids]
    family += [child for member in family for child in member.children(recursive=True)]
    bound = {each.laddr for member in family for each in member.net_connections()}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for port in ports:
        assert ("127.0.0.1", port) in bound
        for route in "health", "metrics", "json/identity.json", "info/main/workers.html", "status":
            with pytest.raises(urllib.error.HTTPError, match="404") as refusal:
                direct.open(f"http://127.0.0.1:{port}/{route}")
            refusal.value.close()


@pytest.mark.parametrize("role", PODS)
def test_kubernetes_and_compose_run_the_same_commands_and_settings(role):
    (container,), service = PODS[role]["containers"], SERVICES[role]
    line = " ".join(container["args"]).replace("=", " ").replace("//canopyscale-", "//")
    assert line == service["command"]
    settings = "/opt/canopyscale/deploy/dask.yaml"
    assert service["environment"]["DASK_CONFIG"] == settings
    assert {"name": "DASK_CONFIG", "value": settings} in container["env"]
    assert "/run/tls" in [mount["mountPath"] for mount in container["volumeMounts"]]
    assert "/run/tls" in [mount["target"] for mount in service["volumes"]]
    assert PODS[role]["securityContext"]["runAsNonRoot"]
    assert "ports" not in service


def test_kubernetes_offers_only_the_tls_port_and_scales_the_workers():
    service = KINDS["DaskCluster"]["scheduler"]["service"]
    assert (service["type"], [port["port"] for port in service["ports"]]) == ("ClusterIP", [8786])
    assert KINDS["DaskCluster"]["worker"]["spec"] == PODS["worker"]
    target = KINDS["HorizontalPodAutoscaler"]["scaleTargetRef"]
    names = [(item["kind"], item["metadata"]["name"]) for item in ITEMS]
    assert (target["kind"], target["name"]) in names


def test_the_image_holds_the_settings_and_no_key_and_drops_root():
    rules = (DEPLOY.parent / ".dockerignore").read_text().splitlines()
    assert "*" in rules
    assert [rule for rule in rules if rule.startswith("!deploy")] == ["!deploy/dask.yaml"]
    assert "USER 1000:1000" in (DEPLOY / "Dockerfile").read_text().splitlines()


@pytest.mark.parametrize("minutes", [1, 240, 4320])
def test_slurm_workers_leave_before_their_wall_time(minutes):
    options = runpy.run_path(DEPLOY / "slurm.py")["cluster_options"](minutes)
    flags = dict(flag.partition("=")[::2] for flag in options["worker_extra_args"])
    longest = parse_timedelta(flags["--lifetime"]) + parse_timedelta(flags["--lifetime-stagger"])
    assert 0.5 < longest / (60 * int(options["walltime"])) < 0.9
    assert options["security"] is True
