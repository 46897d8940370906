from tests.harness.command import streamer


def test_the_demo_shows_each_change_and_verifies(tmp_path):
    printed = streamer(tmp_path / "unused", "demo").stdout
    assert printed.count("DIFFERENTIAL") == 9
    assert "+ north, 147.75" in printed and printed.endswith("All 3 tables verified.\n")
    assert not (tmp_path / "unused").exists()
