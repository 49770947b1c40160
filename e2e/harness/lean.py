"""Settings that make the tests' sandboxes cheaper to run than a user's, with the same API."""

from unittest.mock import patch

from kubefed_py.sandbox import lifecycle
from kubefed_py.sandbox.binaries import KUBERNETES_VERSION
from kubefed_py.sandbox.layout import Layout, api_server

# In the sandbox's folder. Over TLS, etcd serves gRPC through a slower, general HTTP server.
_ETCD_SOCKET = "unix://etcd:0"
_ETCD_BY_TLS = ("--etcd-servers=", "--etcd-cafile=", "--etcd-certfile=", "--etcd-keyfile=")
# They are most of the page that `Cluster.writes` reads, and requests keep updating them.
_HISTOGRAMS = (
    "apiserver_admission_controller_admission_duration_seconds",
    "apiserver_admission_step_admission_duration_seconds",
    "apiserver_admission_step_admission_duration_seconds_summary",
    "apiserver_request_body_size_bytes",
    "apiserver_request_duration_seconds",
    "apiserver_request_filter_duration_seconds",
    "apiserver_request_sli_duration_seconds",
    "apiserver_response_sizes",
    "apiserver_watch_cache_read_wait_seconds",
    "apiserver_watch_events_sizes",
    "etcd_request_duration_seconds",
    "workqueue_queue_duration_seconds",
    "workqueue_work_duration_seconds",
)
# A server's checks of itself, and its own Lease. They change no answer.
_GATES = ("APIServerIdentity", "DeclarativeValidation", "DetectCacheInconsistency")
_LEAN = (
    f"--etcd-servers={_ETCD_SOCKET}",
    f"--disabled-metrics={','.join(_HISTOGRAMS)}",
    f"--feature-gates={','.join(f'{gate}=false' for gate in _GATES)}",
)
_WITHOUT_FLOW_CONTROL = (
    "--enable-priority-and-fairness=false",
    "--max-requests-inflight=0",
    "--max-mutating-requests-inflight=0",
    "--feature-gates=SizeBasedListCostEstimate=false",
)


class LeanLayout(Layout):
    """Adds the settings to a sandbox's command lines."""

    def commands(self):
        commands = super().commands()
        commands["etcd"].append(f"--listen-client-urls={self.state.url('etcd')},{_ETCD_SOCKET}")
        for cluster in self.state.clusters:
            command = commands[api_server(cluster)]
            command[:] = [*(each for each in command if not each.startswith(_ETCD_BY_TLS)), *_LEAN]
            # The member that tests use most still queues requests, as real clusters do.
            if cluster != self.state.members[0]:
                command += _WITHOUT_FLOW_CONTROL
            if self.state.version_of(cluster) not in (None, KUBERNETES_VERSION):
                # A server does not start with a gate that it does not know.
                command[:] = [each for each in command if not each.startswith("--feature-gates=")]
        return commands


async def up(folder, members, versions=()):
    """Start a sandbox with these settings."""
    with patch.object(lifecycle, "Layout", LeanLayout):
        return await lifecycle.up(folder, members, versions=versions)
