"""Which addresses are the internet."""

from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, collapse_addresses, ip_network

Range = IPv4Network | IPv6Network


def parse(texts: Iterable[str]) -> list[Range]:
    return [ip_network(text, strict=False) for text in texts]


EVERYWHERE = parse(["0.0.0.0/0", "::/0"])
LOOPBACK = parse(["127.0.0.0/8", "::1"])
# No setting opens these: the machine itself, link-local and multicast addresses, clouds' metadata services,
# and the IPv6 ranges that wrap an IPv4 address.
NEVER_OPEN = parse(
    [
        *("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4"),
        *("100.100.100.200", "168.63.129.16", "192.0.0.0/24", "fd00:ec2::/32"),
        *("::/8", "2001::/32", "2002::/16", "fe80::/10", "ff00::/8"),
    ]
)
# Where clusters and the networks around them take addresses from. GKE keeps its Services in 34.118.224.0/20.
_PRIVATE = parse(
    [
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),
        *("198.18.0.0/15", "240.0.0.0/4", "34.118.224.0/20", "fc00::/7", "fec0::/10"),
    ]
)


def closed_ranges(cluster: Iterable[str], opened: Iterable[str]) -> list[Range]:
    """What no trial may reach."""
    return merge([*subtract(_PRIVATE, parse(opened)), *NEVER_OPEN, *parse(cluster)])


def literal(host: str) -> Range | None:
    """The address or range that an entry of an allowlist is, if it is not a name."""
    try:
        return ip_network(host)
    except ValueError:
        return None


def within(inner: Range, outers: Iterable[Range]) -> bool:
    """Two ranges that overlap are nested, so the wider holds the other."""
    return any(
        outer.version == inner.version and outer.prefixlen <= inner.prefixlen and outer.overlaps(inner)
        for outer in outers
    )


def merge(ranges: list[Range]) -> list[Range]:
    return [
        *collapse_addresses(each for each in ranges if isinstance(each, IPv4Network)),
        *collapse_addresses(each for each in ranges if isinstance(each, IPv6Network)),
    ]


def subtract(ranges: Iterable[Range], holes: list[Range]) -> list[Range]:
    left: list[Range] = []
    for each in ranges:
        if not within(each, holes):
            inside = [hole for hole in holes if within(hole, [each])]
            left += subtract(each.subnets(), inside) if inside else [each]
    return left
