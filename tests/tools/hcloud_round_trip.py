"""Create, list and delete one of each resource with Hetzner's official client.

Takes an SSH public key as its argument, and runs only against a simulator on loopback,
named by HCLOUD_ENDPOINT and HCLOUD_TOKEN.
"""

import os
import sys

from hcloud import APIException, Client
from hcloud.firewalls import FirewallRule
from hcloud.load_balancers import LoadBalancerService, LoadBalancerTarget
from hcloud.networks import NetworkSubnet

LABELS = {"made-by": "round-trip"}


def create(client: Client, public_key: str) -> None:
    location = client.locations.get_by_name("fsn1")
    server_type = next(it for it in client.server_types.get_all() if it.name == "cx53")
    image = client.images.get_by_name_and_architecture("ubuntu-24.04", "x86")
    size = client.load_balancer_types.get_by_name("lb11")
    assert location and image and size

    key = client.ssh_keys.create("key", public_key, labels=LABELS)
    subnet = NetworkSubnet("10.0.1.0/24", type="cloud", network_zone="eu-central")
    network = client.networks.create("net", "10.0.0.0/16", [subnet], labels=LABELS)
    rule = FirewallRule("in", "tcp", source_ips=["0.0.0.0/0"], port="22")
    firewall = client.firewalls.create("wall", [rule]).firewall
    firewall.update(labels=LABELS)
    group = client.placement_groups.create("group", "spread", labels=LABELS)
    order = client.servers.create(
        "server",
        server_type,
        image,
        ssh_keys=[key],
        firewalls=[firewall],
        networks=[network],
        labels=LABELS,
        location=location,
        placement_group=group.placement_group,
    )
    for action in [order.action, *order.next_actions]:
        action.wait_until_finished()
    server = client.servers.get_by_name("server")
    assert server and server.status == "running"
    assert server.private_net and server.private_net[0].ip == "10.0.1.1"

    volume = client.volumes.create(10, "disk", location=location).volume
    volume.update(labels=LABELS)
    volume.attach(server).wait_until_finished()
    client.floating_ips.create("ipv4", labels=LABELS, server=server)
    client.primary_ips.create("ipv6", "spare", location=location, labels=LABELS)
    client.load_balancers.create(
        "balancer",
        size,
        services=[LoadBalancerService("tcp", listen_port=80, destination_port=8080)],
        targets=[LoadBalancerTarget("server", server=server, use_private_ip=True)],
        labels=LABELS,
        location=location,
        network=network,
    ).action.wait_until_finished()

    try:
        client.networks.create("net", "10.1.0.0/16")
    except APIException as error:
        assert error.code == "uniqueness_error"
    else:
        raise AssertionError("a second network took the same name")


def list_and_delete(client: Client) -> None:
    selector = "made-by=round-trip"
    [balancer] = client.load_balancers.get_all(label_selector=selector)
    deletion = balancer.delete().action
    assert deletion
    deletion.wait_until_finished()
    [server] = client.servers.get_all(label_selector=selector)
    server.delete().wait_until_finished()
    for kind in (
        client.volumes,
        client.floating_ips,
        client.primary_ips,
        client.firewalls,
        client.placement_groups,
        client.networks,
        client.ssh_keys,
    ):
        [resource] = kind.get_all(label_selector=selector)
        resource.delete()


def main() -> None:
    endpoint = os.environ["HCLOUD_ENDPOINT"]
    if not endpoint.startswith("http://127.0.0.1:"):
        sys.exit("HCLOUD_ENDPOINT is not a simulator's")
    client = Client(
        os.environ["HCLOUD_TOKEN"],
        api_endpoint=endpoint,
        api_endpoint_hetzner=endpoint,
        poll_interval=0.05,
    )
    create(client, sys.argv[1])
    list_and_delete(client)


if __name__ == "__main__":
    main()
