import os

import pytest
from helpers import Peer

os.environ["NIXL_LOG_LEVEL"] = "WARN"


@pytest.fixture
def start_peer():
    """Starts agents in other processes, and kills them after the test."""
    peers = []

    def start(*arguments, **keywords):
        peers.append(Peer(*arguments, **keywords))
        return peers[-1]

    yield start
    for peer in peers:
        peer.kill()
