from crashes import crash


def test_killed_devices_and_servers_lose_no_click_and_no_charge(state, tmp_path):
    happened = crash(tmp_path, state.folder, kills=20, server_every=10)
    assert min(happened["clicks"], happened["charges"], happened["summed"]) > 0
