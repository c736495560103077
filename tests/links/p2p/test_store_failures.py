from contextlib import closing

import pytest

from tenfour.api.housekeeping import open_hub
from tenfour.core.hub import Interrupt
from tenfour.links.p2p import endpoints, p2p_service
from tenfour.store.failures import disk_full

pytestmark = pytest.mark.slow


def test_the_links_go_on_at_the_same_port_after_the_store_has_failed(home, monkeypatch):
    ports, interrupt, refresh = [], Interrupt(), p2p_service.P2PService._refresh

    def fail_once(service):
        refresh(service)
        ports.append(endpoints.port_of(service._endpoint))
        if len(ports) == 1:
            raise disk_full(home)
        interrupt.set()

    monkeypatch.setattr(p2p_service.P2PService, "_refresh", fail_once)
    monkeypatch.setattr(p2p_service, "RECHECK_SECONDS", 0)
    with closing(open_hub(home, home)) as hub:
        p2p_service.serve(hub, interrupt)
    assert ports == [ports[0]] * 2
