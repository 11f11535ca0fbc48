"""Takes a cluster through its life on the simulator with Google's own client, in the project given as the argument."""

import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httplib2  # type: ignore[import-untyped,unused-ignore]
import socks  # type: ignore[import-untyped,unused-ignore]
from google.oauth2.credentials import Credentials
from google_auth_httplib2 import AuthorizedHttp
from googleapiclient.discovery import build_from_document
from googleapiclient.errors import HttpError


def client(service: str) -> Any:
    """The credentials and the proxy are given outright, so that the library looks for none by itself."""
    load: Any = Credentials.from_authorized_user_file
    door = urlsplit(os.environ["KHOST_PROXY"])
    proxy = httplib2.ProxyInfo(
        socks.PROXY_TYPE_SOCKS5, door.hostname, door.port, proxy_rdns=True
    )
    http = httplib2.Http(
        proxy_info=proxy, ca_certs=os.environ["KHOST_CA_FILE"], timeout=60
    )
    document = (Path(os.environ["KHOST_SPECS"]) / f"{service}.v1.json").read_text()
    return build_from_document(
        document,
        http=AuthorizedHttp(load(os.environ["GOOGLE_APPLICATION_CREDENTIALS"]), http),
    )


def finish(api: Any, request: Any) -> Any:
    started = request.execute()
    assert "done" not in started, started
    ended = api.operations().get(name=started["name"]).execute()
    assert ended["done"] and "error" not in ended, ended
    return ended["response"]


def refused(request: Any, status: str) -> None:
    try:
        request.execute()
    except HttpError as error:
        assert status in error.content.decode(), error.content
    else:
        raise AssertionError(f"expected {status}")


def machines(address: str) -> Any:
    return {"nodePoolConfig": {"nodeConfigs": [{"nodeIp": address}]}}


def cluster_body(admin: str, version: str) -> Any:
    volumes = {"path": "/mnt/volumes", "storageClass": "local"}
    return {
        "adminClusterMembership": admin,
        "bareMetalVersion": version,
        "controlPlane": {"controlPlaneNodePoolConfig": machines("10.0.0.1")},
        "loadBalancer": {
            "vipConfig": {"controlPlaneVip": "10.0.0.8", "ingressVip": "10.0.0.9"},
            "manualLbConfig": {"enabled": True},
        },
        "networkConfig": {
            "islandModeCidr": {
                "podAddressCidrBlocks": ["10.240.0.0/13"],
                "serviceAddressCidrBlocks": ["172.26.0.0/16"],
            }
        },
        "storage": {
            "lvpShareConfig": {"lvpConfig": volumes},
            "lvpNodeMountsConfig": volumes,
        },
    }


def main() -> None:
    project = f"projects/{sys.argv[1]}"
    parent, admin = (
        f"{project}/locations/us-west1",
        f"{project}/locations/global/memberships/admin",
    )
    usage, on_prem = client("serviceusage"), client("gkeonprem").projects().locations()
    clusters = on_prem.bareMetalClusters()

    refused(clusters.list(parent=parent), "SERVICE_DISABLED")
    services = {"serviceIds": ["gkeonprem.googleapis.com", "gkehub.googleapis.com"]}
    finish(usage, usage.services().batchEnable(parent=project, body=services))
    offered = clusters.queryVersionConfig(
        parent=parent, createConfig_adminClusterMembership=admin
    ).execute()
    first, second = (offer["version"] for offer in offered["versions"][-2:])

    create = clusters.create(
        parent=parent, bareMetalClusterId="c", body=cluster_body(admin, first)
    )
    made = finish(on_prem, create)
    name, pools = made["name"], clusters.bareMetalNodePools()
    refused(create, "ALREADY_EXISTS")
    for index in (2, 3):
        finish(
            on_prem,
            pools.create(
                parent=name,
                bareMetalNodePoolId=f"p{index}",
                body=machines(f"10.0.0.{index}"),
            ),
        )
    request = pools.list(parent=name, pageSize=1)
    last_page = pools.list_next(request, request.execute()).execute()
    assert [pool["name"] for pool in last_page["bareMetalNodePools"]] == [
        f"{name}/bareMetalNodePools/p3"
    ]

    upgrade = {"bareMetalVersion": second, "etag": made["etag"]}
    finish(
        on_prem,
        clusters.patch(name=name, updateMask="bare_metal_version", body=upgrade),
    )
    assert clusters.get(name=name).execute()["status"]["version"] == second
    refused(
        clusters.patch(name=name, updateMask="bare_metal_version", body=upgrade),
        "ABORTED",
    )
    refused(
        clusters.patch(name=name, updateMask="storage", body={}), "INVALID_ARGUMENT"
    )
    refused(clusters.delete(name=name), "FAILED_PRECONDITION")
    finish(on_prem, clusters.delete(name=name, force=True))
    refused(clusters.get(name=name), "NOT_FOUND")


if __name__ == "__main__":
    main()
