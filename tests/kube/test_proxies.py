import pytest
from yarl import URL

from kubefed_py.kube.connection import CredentialsError
from kubefed_py.kube.proxies import proxy_for

PROXY = "http://proxy.example:3128"


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "proxied"),
    [
        ("", "localhost LOCALHOST:1 127.0.0.1 127.9.9.9:1 [::1] [::ffff:127.0.0.1]", "127.example"),
        ("*", "a.example 10.0.0.1 [fd00::1]", ""),
        ("a.example,*", "b.example", ""),
        ("corp.example", "corp.example a.b.corp.example:1", "mycorp.example corp.example.org"),
        (".corp.example", "a.corp.example", "corp.example"),
        ("*.corp.example", "a.corp.example a.b.corp.example", "corp.example mycorp.example"),
        ("*corp.example,a.*.example,*:443", "", "corp.example mycorp.example a.b.example"),
        (".cluster.local.", "a.svc.cluster.local.", "a.svc.cluster.local"),
        ("host:6443", "host:6443 a.host:6443", "host host:8443"),
        ("host:443,.corp.example:443", "host a.corp.example", "host:1 a.corp.example:1"),
        (" A.Example ,\tb.example,,", "a.example B.EXAMPLE", "c.example c.example."),
        ("bücher.example", "bücher.example a.xn--bcher-kva.example", "bucher.example"),
        ("10.96.0.0/12", "10.96.0.1 10.111.255.255:1 [::ffff:10.96.0.1]", "10.112.0.1 [fd00::1]"),
        ("10.96.3.4/12", "10.100.0.1", "10.96.0.1.example"),
        ("010.096.0.0/12", "10.100.0.1", "8.96.0.1"),
        ("0.0.0.0/0", "10.0.0.1", "a.example [fd00::1]"),
        ("10.0.0.1,10.0.0.2:6443", "10.0.0.1:1 10.0.0.2:6443", "10.0.0.2 110.0.0.1"),
        ("FD00::/8", "[fd12::1]:6443", "[fe80::1] 10.0.0.1"),
        ("fd00:0::1,[fd00::2]:6443", "[fd00::1]:1 [fd00::2]:6443", "[fd00::2]"),
        ("0.1,.0.1,10.0.*", "", "10.0.0.1"),
        ("10.0.0.0/33,:443,/,[,https://a.example", "", "10.0.0.1 a.example"),
    ],
)
def test_no_proxy(no_proxy, exempt, proxied):
    environment = {"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy}
    expected = dict.fromkeys(exempt.split()) | dict.fromkeys(proxied.split(), URL(PROXY))
    assert {host: proxy_for(URL(f"https://{host}"), environment) for host in expected} == expected


@pytest.mark.parametrize(
    ("scheme", "environment", "expected"),
    [
        ("https", {"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, None),
        ("http", {"HTTPS_PROXY": PROXY}, None),
        ("ssh", {"SSH_PROXY": PROXY, "HTTPS_PROXY": PROXY}, None),
        ("http", {"HTTP_PROXY": PROXY}, PROXY),
        ("https", {"HTTPS_PROXY": PROXY, "https_proxy": "other:1"}, PROXY),
        ("https", {"HTTPS_PROXY": PROXY, "https_proxy": ""}, PROXY),
        ("https", {"HTTPS_PROXY": "", "https_proxy": PROXY}, PROXY),
        ("https", {"HTTPS_PROXY": PROXY, "no_proxy": "*"}, None),
        ("https", {"HTTPS_PROXY": PROXY, "NO_PROXY": "other", "no_proxy": "*"}, PROXY),
        ("https", {"HTTPS_PROXY": "ftp://unused", "NO_PROXY": "*"}, None),
        ("https", {"HTTPS_PROXY": "proxy.example:3128"}, PROXY),
        ("https", {"HTTPS_PROXY": "me:p%40ss@[fd00::1]:1"}, "http://me:p%40ss@[fd00::1]:1"),
        ("https", {"HTTPS_PROXY": "proxy"}, "http://proxy:80"),
        ("https", {"HTTPS_PROXY": "HTTPS://proxy"}, "https://proxy:443"),
        ("https", {"HTTPS_PROXY": "socks5h://proxy"}, "socks5://proxy:1080"),
    ],
)
def test_variables(scheme, environment, expected):
    proxy = proxy_for(URL(f"{scheme}://a.example"), environment)
    assert (proxy and f"{proxy.scheme}://{proxy.raw_authority}") == expected


@pytest.mark.parametrize("proxy", ["ftp://me:hunter2@a", "me:hunter2", "http://", "http://[a"])
def test_an_invalid_proxy_is_named_but_not_quoted(proxy):
    with pytest.raises(CredentialsError, match=r"^HTTPS_PROXY must be") as raised:
        proxy_for(URL("https://a.example"), {"HTTPS_PROXY": proxy})
    assert "hunter2" not in str(raised.value)
