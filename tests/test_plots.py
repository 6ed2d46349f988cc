import re

import gymnasium
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from metricrl import FittedQ, NeighborPolicy, QMetric, plots


@pytest.fixture(params=["neighbors", "entropy"])
def fitted(log, request):
    frame = pd.DataFrame(log[0][:, ::-1], columns=list("abcdef"))
    yield (
        QMetric(request.param, random_state=0).fit(frame, log[1], actions=log[2]),
        frame,
    )
    plt.close("all")


def test_weights_by_name_and_as_an_image(fitted):
    metric, ax = fitted[0], plt.subplots()[1]
    assert plots.plot_weights(metric, top=2, ax=ax) is ax and len(ax.patches) == 2
    assert ax.get_yticklabels()[0].get_text() == "f"
    image = plots.plot_weights(metric, shape=(2, 3)).images[0].get_array()
    assert np.array_equal(image.ravel(), metric.feature_importances_)
    with pytest.raises(ValueError, match="6 features"):
        plots.plot_weights(metric, shape=(2, 2))


def test_history_shows_every_loss(fitted):
    lines = [x for x in plots.plot_history(fitted[0]).lines if "loss" in x.get_label()]
    drawn = np.nansum([line.get_ydata() for line in lines], axis=0)
    assert np.allclose(drawn, [row["loss"] for row in fitted[0].history_])


def test_states_are_coloured_by_q(fitted, log):
    _, after = plots.plot_states(*fitted, log[1])
    (dots,) = after.collections
    assert np.array_equal(dots.get_array(), log[1])
    assert abs(np.corrcoef(dots.get_offsets()[:, 0], log[0][:, 0])[0, 1]) > 0.99


def test_figure2_bars_are_interquartile():
    rows = [{"width": 3, "method": "m", "success_rate": s} for s in (0, 0, 0.2, 0.4, 1)]
    ax = plots.plot_figure2(rows)
    assert ax.lines[0].get_ydata() == pytest.approx([0.32])
    assert ax.collections[0].get_segments()[0][:, 1] == pytest.approx([0, 0.4])


def test_history_of_an_agent_is_its_learning_curve():
    agent = FittedQ(random_state=0).learn(gymnasium.make("CartPole-v1"), 300)
    drawn = plots.plot_history(agent).lines[0].get_xydata().tolist()
    assert drawn == [[row["step"], row["return"]] for row in agent.learning_curve_]
    agent.learning_curve_ = []  # as after `fit`
    with pytest.raises(ValueError, match="no episode"):
        plots.plot_history(agent)


def test_a_slider_shows_one_figure_and_leaves_none_open():
    plt.close("all")
    figures = (plt.figure(figsize=(1, 1)) for _ in range(3))
    html = plots.slider(figures, ["a", "$b < 1", '"c"'], "Blank", start=1)
    assert [" hidden" in tag for tag in re.findall("<img.*?>", html)] == [1, 0, 1]
    assert ">$b &lt; 1</output>" in html and not plt.get_fignums()


def test_an_animation_needs_a_title_for_each_frame():
    frames = np.zeros((2, 4, 8, 3), np.uint8)
    assert plots.animate(frames, ["a", "b"], 120).count("<img") == 2
    with pytest.raises(ValueError, match="shorter"):
        plots.animate(frames, ["a"])


def test_a_pipeline_is_drawn_under_the_callers_names(log):
    X, y, actions = log
    frame = pd.DataFrame({"a": X[:, 1], "a_side": np.where(X[:, 0] > 0, "up", "down")})
    encode = make_column_transformer(
        (OneHotEncoder(), ["a_side"]), remainder=StandardScaler()
    )
    policy = NeighborPolicy(make_pipeline(encode, QMetric()), random_state=0)
    ax = plots.plot_weights(policy.fit(frame, y, actions=actions).metric_)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a_side", "a"]
    with pytest.raises(TypeError, match="metric_"):
        plots.plot_weights(policy)


def test_the_channels_of_an_image_are_added_up():
    weights = np.arange(24.0)
    metric = QMetric().fit_weights(np.random.default_rng(0).random((9, 24)), weights)
    (image,) = plots.plot_weights(metric, shape=(2, 4, 3)).images
    assert np.allclose(image.get_array(), weights.reshape(2, 4, 3).sum(2) / 276)
    assert image.get_clim() == (0, image.get_array().max())
