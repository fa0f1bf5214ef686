"""The lab's address plan, in both IP families."""

from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network

Network = IPv4Network | IPv6Network

# Cluster number N (1 to 14) owns the 16 addresses of the bridge that start at 16 N.
BLOCK = 16
MAX_CLUSTERS = 14
MAX_NODES = 8


@dataclass(frozen=True)
class Family:
    name: str
    """As Kubernetes spells it."""
    nft: str
    """As nftables spells it."""
    bridge: Network
    pods: Network
    """The same in every cluster, on purpose. So are the Services."""
    services: Network

    @property
    def host(self) -> str:
        return str(self.bridge[1])

    def block(self, cluster_number: int) -> str:
        return f"{self.bridge[BLOCK * cluster_number]}/{self.bridge.max_prefixlen - 4}"

    def pods_of(self, node_number: int) -> Network:
        eighths: list[Network] = list(self.pods.subnets(3))
        return eighths[node_number - 1]


def families(lab_id: str) -> tuple[Family, Family]:
    return (
        Family(
            "IPv4",
            "ip",
            IPv4Network(f"172.30.{lab_id}.0/24"),
            IPv4Network("10.244.0.0/19"),
            IPv4Network("10.96.0.0/16"),
        ),
        Family(
            "IPv6",
            "ip6",
            IPv6Network(f"fd00:30:{lab_id}::/64"),
            IPv6Network("fd00:10:244::/61"),
            IPv6Network("fd00:10:96::/112"),
        ),
    )


def with_port(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
