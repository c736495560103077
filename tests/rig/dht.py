"""A private DHT of real libtorrent nodes, in the network namespace that is current."""

import libtorrent


def start_nodes(address, count=4):
    """Returns the nodes, which end when they are dropped, and their addresses."""
    ports = range(6881, 6881 + count)
    settings = {
        "dht_bootstrap_nodes": "",
        "enable_lsd": False,
        "enable_natpmp": False,
        "enable_upnp": False,
        "dht_restrict_routing_ips": False,
        "dht_restrict_search_ips": False,
        "dht_ignore_dark_internet": False,
        "dht_block_ratelimit": 1000,  # The nodes share one address.
        "dht_upload_rate_limit": 1 << 20,
        "alert_mask": libtorrent.alert_category.dht_log,
        "alert_queue_size": 100_000,
    }
    nodes = [libtorrent.session(settings | {"listen_interfaces": f"{address}:{port}"}) for port in ports]
    return nodes, [f"{address}:{port}" for port in ports]


def packets(nodes):
    """All that the nodes have sent and received since the last call."""
    alerts = (alert for node in nodes for alert in node.pop_alerts())
    return b"".join(alert.pkt_buf for alert in alerts if isinstance(alert, libtorrent.dht_pkt_alert))
