import pytest

import upload_crashes
from crashes import crash

pytestmark = pytest.mark.slow


def test_killed_devices_and_servers_lose_no_click_and_no_charge(state, tmp_path):
    happened = crash(tmp_path, state.folder, kills=20, server_every=10)
    assert min(happened["clicks"], happened["charges"], happened["summed"]) > 0


def test_no_kill_counts_an_upload_twice_releases_a_task_twice_or_loses_a_charge(state, tmp_path):
    happened = upload_crashes.crash(tmp_path, state.folder, kills=10, leader_every=6)
    assert min(happened["acknowledged"], happened["renyi_spent"], happened["summed"]) > 0
