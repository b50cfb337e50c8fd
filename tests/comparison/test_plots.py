import memrl
from memrl.comparison.plots import render_png


def test_plot_has_one_panel_per_env_and_band_across_seeds(write_run, runs_directory):
    name = r"$\broken{$"  # rendering raises if this is parsed as mathtext
    for seed in range(2):
        write_run(seed, agent={"name": name}, env={"id": name}, episodes=[(1000, seed, 0, "train")] * 2)
    write_run()

    figure = memrl.compare(runs_directory).plot(against="time")

    assert render_png(figure).startswith(b"\x89PNG")
    two_seed_axes, one_seed_axes = figure.axes
    assert two_seed_axes.get_title() == name
    assert one_seed_axes.get_title() == "CartPole-v1"
    assert two_seed_axes.lines[0].get_xydata().tolist() == [[10, 0.5]]
    assert set(two_seed_axes.collections[0].get_paths()[0].vertices[:, 1]) == {0, 1}
    assert not one_seed_axes.collections
    assert [text.get_text() for text in figure.legends[0].texts] == [name, "dqn"]
