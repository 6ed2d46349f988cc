"""Landmarks, its wrapper, its plot, and the games that it is tried on."""

import os
import pickle
import tracemalloc

import gymnasium
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist
from skimage.measure import block_reduce
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags

from metricrl import (
    KernelPolicy,
    LandmarkObservation,
    Landmarks,
    NeighborPolicy,
    QMetric,
)
from metricrl.experiment.images import ball_task, best_path, jumping_task, photographs
from metricrl.glove import BALL, GLOVE, GloveCatch, crop, paste
from metricrl.landmarks.locating import distances
from metricrl.landmarks.nomination import patch_codes, votes
from metricrl.landmarks.pixels import shrink
from metricrl.plots import plot_landmarks

SEEN, UNSEEN = photographs()


def texture(side):
    return np.random.default_rng(side).integers(256, size=(side, side, 3))


def scene(pictures, things, seed=0, noise=8):
    """Return 64 noisy screens, and each thing's corner in them, (64, things, 2)."""
    rng = np.random.default_rng(seed)
    X = np.array([crop(pictures, rng) for _ in range(64)], float)
    corners = [rng.integers(65 - len(thing), size=(64, 2)) for thing in things]
    for thing, places in zip(things, corners, strict=True):
        for screen, (row, column) in zip(X, places, strict=True):
            screen[row : row + len(thing), column : column + len(thing)] = thing
    return (X + rng.normal(0, noise, X.shape)).clip(0, 255).round(), corners


def tracked(places, corners):
    """Return the share of screens in which the best landmark follows `corners`."""
    offsets = places - corners[:, None]
    strays = abs(offsets - np.nanmedian(offsets, axis=0)).max(axis=2)
    return np.mean(strays <= 1.5, axis=0).max()


@pytest.fixture(scope="module")
def fitted():
    X = scene(SEEN, [texture(5), texture(4)])[0].astype(np.uint8)
    return Landmarks(random_state=0).fit(X), X


@pytest.fixture(scope="module")
def catching():
    game = gymnasium.make("metricrl/GloveCatch-v0", backgrounds=SEEN)
    screens = [game.reset(seed=seed)[0] for seed in range(64)]
    return Landmarks(random_state=0).fit(screens)


@given(*[st.integers(5, 12)] * 2, st.integers(1, 4), st.integers(2, 5))
def test_distances_are_scipys(h, w, c, side):
    rng = np.random.default_rng(0)
    images = rng.integers(-128, 128, (2, h, c, w)).astype(np.float32)
    patches = rng.integers(-128, 128, (3, side, c, side)).astype(np.float32)
    windows = sliding_window_view(images, (side, c, side), (1, 2, 3))[:, :, 0]
    flat = patches.reshape(3, -1)
    expected = cdist(windows.reshape(-1, flat.shape[1]), flat, "sqeuclidean")
    found = distances(images, patches).swapaxes(2, 3).reshape(-1, 3)
    assert np.array_equal(found + np.sum(flat**2, axis=1), expected)


@pytest.mark.parametrize(
    "things",
    [
        [texture(20), texture(2)],
        [np.full((20, 20, 3), (30, 60, 220)), np.full((2, 2, 3), (255, 0, 255))],
    ],
    ids=["textured", "plain"],
)
def test_large_and_small_things_are_followed_on_other_photographs(things):
    landmarks = Landmarks(random_state=0).fit(scene(SEEN, things)[0])
    X, corners = scene(UNSEEN, things, seed=1)
    assert len(landmarks.patches_) <= 4
    assert all(tracked(landmarks.locate(X), each) > 0.9 for each in corners)


def test_grey_oblong_images_with_a_fixed_background():
    corners = np.random.default_rng(0).integers([28, 68], size=(64, 2))
    X = np.tile(UNSEEN[5][:32, :72, 0], (64, 1, 1))
    for screen, (row, column) in zip(X, corners, strict=True):
        screen[row : row + 4, column : column + 4] = texture(4)[..., 0]
    landmarks = Landmarks(random_state=0).fit(X)
    assert len(landmarks.patches_) == 1
    assert tracked(landmarks.locate(X), corners) == 1


@given(*[st.integers(5, 12)] * 2, st.integers(1, 4))
def test_shrinking_is_scikit_images(h, w, block):
    X = np.random.default_rng(0).integers(256, size=(2, h, w, 3), dtype=np.uint8)
    expected = block_reduce(X, (1, block, block, 1), np.mean)
    assert np.allclose(shrink(X, block), expected[:, : h // block, : w // block])


def test_votes_go_to_what_moves_and_is_in_one_place():
    images = np.zeros((5, 12, 1, 12), np.int16)
    images[:, 9:11, 0, 9:11] = 50
    for i, image in enumerate(images):
        image[1:3, 0, 2 * i : 2 * i + 2] = 100
    tally, last = votes(images, 2, 1, 0)
    codes = next(patch_codes(images, 2, 1, 0))
    sky, still, moving = codes[5, 5], codes[9, 9], codes[1, 0]
    assert tally[sky] < 0 and tally[still] == 0 and tally[moving] == 5
    assert last[moving] == 4


@pytest.mark.parametrize(
    ("pictures", "n", "resting", "in_view"),
    [(SEEN, 400, 0.9, 0.15), ([SEEN[0][200:264, 200:264]], 500, 0.98, 0.03)],
    ids=["changing background", "fixed background"],
)
def test_what_mostly_rests_or_is_seldom_in_view_is_found(pictures, n, resting, in_view):
    def draw(n, resting, in_view):
        X = np.array([crop(pictures, rng) for _ in range(n)])
        gloves, balls = rng.integers(55, size=(2, n, 2))
        gloves[:, 0], gloves[rng.permutation(n) < resting * n, 1] = 59, 20
        for i, turn in enumerate(rng.permutation(n)):
            paste(X[i], GLOVE, *gloves[i])
            if turn < in_view * n:
                paste(X[i], BALL, *balls[i])
        return X + rng.normal(0, 4, X.shape), gloves, balls

    rng = np.random.default_rng(0)
    landmarks = Landmarks(random_state=0).fit(draw(n, resting, in_view)[0])
    X, *tracks = draw(50, 0, 1)
    assert len(landmarks.patches_) <= 3
    assert all(tracked(landmarks.locate(X), each) > 0.9 for each in tracks)


@pytest.mark.parametrize("look", ["grey", "on photographs"])
def test_pongs_ball_and_paddles_are_followed(look):
    game, rng = gymnasium.make("ale_py:ALE/Pong-v5"), np.random.default_rng(0)
    game.reset(seed=0)
    court = np.array([game.step(a)[0][34:194] for a in rng.integers(6, size=150)])[20:]
    X = fresh = np.rint(court @ [0.299, 0.587, 0.114])  # paddles one level apart
    if look != "grey":  # the ball has the very colour of one photograph's sky
        behind = [[crop(each, rng, 160) for _ in court] for each in (SEEN, UNSEEN)]
        X, fresh = np.where(court[..., :1] == 144, behind, court)
    places = Landmarks(random_state=0).fit(X).locate(fresh)
    assert places.shape[1] <= (3 if look == "grey" else 5)
    for colour in (236, 236, 236), (92, 186, 92), (213, 130, 74):
        masks = (court == colour).all(axis=3)
        shown = masks.any(axis=(1, 2))
        centres = np.array([np.argwhere(mask).mean(axis=0) for mask in masks[shown]])
        assert tracked(places[shown], centres) > 0.95


@pytest.mark.parametrize("block", [1, 4], ids=["whole", "shrunk"])
def test_cartpoles_own_frames_give_its_cart_and_its_pole(block, monkeypatch):
    monkeypatch.setitem(os.environ, "SDL_VIDEODRIVER", "dummy")
    game = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    game.reset(seed=0)
    truth, X = np.random.default_rng(0).uniform(-1, 1, (40, 2)) * (0.5, 0.2), []
    for position, angle in truth:
        game.unwrapped.state = position, 0, angle, 0
        X.append(game.render())
    X = shrink(np.array(X), block)
    columns = Landmarks(random_state=0).fit(X).locate(X)[..., 1] * block
    assert columns.shape[1] <= 4
    # The cart moves 125 pixels a unit, and the middle of the pole is 60 above its axle.
    for track in (truth @ (125, 0), truth @ (125, 60)):
        assert np.nanmin(np.std(columns - track[:, None], axis=0)) < max(1, block / 2)


def test_places_in_a_large_image_are_in_its_own_pixels():
    corners = np.random.default_rng(0).integers(270, size=(20, 2))
    X = np.zeros((20, 301, 302), np.uint8)
    for screen, (row, column) in zip(X, corners, strict=True):
        screen[row : row + 15, column : column + 15] = 255
    places = Landmarks(random_state=0).fit(X).locate(X)
    assert places.shape[1] == 1 and abs(places[:, 0] - corners - 7).max() < 0.6


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda X: X / 255, "range"),
        (lambda X: X * 257.0, "range"),
        (lambda X: X[..., ::-1], "channel order"),
    ],
)
def test_frames_in_another_range_or_channel_order_are_refused(fitted, convert, message):
    landmarks, X = fitted
    for frames in (X, X[:1]):
        with pytest.raises(ValueError, match=message):
            landmarks.transform(convert(frames))


def test_frames_with_nothing_in_them_are_not_refused(fitted):
    for frame in (np.zeros((64, 64, 3)), *scene(UNSEEN, [])[0]):
        assert np.isfinite(fitted[0].transform(frame[None])).all()


def test_the_tags_ask_for_images():
    tags = get_tags(Landmarks()).input_tags
    assert tags.three_d_array and not tags.two_d_array


def test_a_landmark_that_is_off_screen_says_so():
    X = np.concatenate([scene(SEEN, [texture(5)])[0], scene(SEEN, [], seed=1)[0]])
    landmarks = Landmarks(1, random_state=0).fit(X)
    features = landmarks.set_output(transform="pandas").transform(X)
    assert np.mean(features["L0 seen"] == (np.arange(128) < 64)) > 0.97
    absent = features[features["L0 seen"] == 0]
    assert (absent["L0 row"] == landmarks.mean_[0]).all()


def test_the_names_say_what_the_features_are(fitted):
    landmarks, X = fitted
    table = pd.DataFrame(
        landmarks.transform(X), columns=landmarks.get_feature_names_out()
    ).query("`L0 seen` == 1 and `L1 seen` == 1")
    assert np.allclose(table["L1-L0 column"], table["L1 column"] - table["L0 column"])
    assert np.array_equal(table["L1 row"], landmarks.locate(X)[table.index, 1, 0])
    assert len(table) > 55


@pytest.mark.parametrize(
    "convert",
    [lambda X: X / np.float32(255), lambda X: 1e9 + X * 1e-3, lambda X: list(X)],
    ids=["unit", "offset", "list"],
)
def test_units_change_nothing(fitted, convert):
    landmarks, X = fitted
    again = Landmarks(random_state=0).fit_transform(convert(X))
    assert np.allclose(again, landmarks.transform(X))


def test_a_hot_pixel_does_not_flatten_the_rest():
    X, (corners,) = scene(SEEN, [texture(5)])
    X[3, 0, 0] = 1e30
    assert tracked(Landmarks(random_state=0).fit(X).locate(X), corners) > 0.9


def test_an_image_is_described_alike_alone_in_a_batch_and_after_pickling(fitted):
    landmarks, X = fitted
    opened = pickle.loads(pickle.dumps(landmarks))
    alone = np.vstack([opened.transform(image[None]) for image in X])
    assert np.array_equal(alone, landmarks.transform(X))


@pytest.mark.parametrize(
    "X",
    [np.zeros((9, 12, 12), bool), scene(SEEN, [])[0], SEEN[0][None, :20, :20]],
    ids=["blank", "photographs", "one image"],
)
def test_it_warns_if_nothing_stands_out(X):
    with pytest.warns(UserWarning, match="Nothing stands out"):
        assert np.isfinite(Landmarks(random_state=0).fit_transform(X)).all()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros((4, 3, 64, 64)), "channels must come last"),
        (np.full((4, 64, 64, 3), np.nan), "NaN"),
        (np.zeros((4, 100)), "not a table"),
        (pd.DataFrame(np.zeros((4, 100))), "not a table"),
        (np.zeros((0, 64, 64, 3)), "must be images"),
        (np.zeros((64, 64, 3)), r"X\[None\]"),
        (np.full((4, 8, 8), "a"), "real numbers"),
        ([np.zeros((8, 8)), np.zeros((9, 9))], "one size"),
    ],
)
def test_bad_images_are_refused_and_the_fit_is_kept(fitted, X, message):
    landmarks, good = fitted
    before = landmarks.transform(good)
    for method in (landmarks.fit, landmarks.transform):
        with pytest.raises(ValueError, match=message):
            method(X)
    assert np.array_equal(landmarks.transform(good), before)


def test_other_shapes_and_options_are_refused(fitted):
    landmarks, X = fitted
    for other in (X[:, 1:], X[..., 0], X[..., :2]):
        with pytest.raises(ValueError, match=r"The fit saw .* \(64, 64, 3\)"):
            landmarks.transform(other)
    with pytest.raises(ValueError, match="the limit is 500,000"):
        Landmarks().fit(np.broadcast_to(0.0, (10**6, 1000, 1000)))
    with pytest.raises(ValueError, match="n_landmarks"):
        Landmarks(0).fit(X)
    with pytest.raises(NotFittedError):
        Landmarks().transform(X)


def test_memory_does_not_grow_with_the_images(fitted):
    landmarks, X = fitted
    many = np.broadcast_to(X[0], (2000, 64, 64, 3))
    tracemalloc.start()
    landmarks.transform(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < many.size / 2


def test_the_best_path_clears_the_obstacle_by_a_hair():
    screens, actions = best_path(30, 12)
    assert np.flatnonzero(actions).tolist() == [16]
    assert ((screens == 128).sum(axis=(1, 2)) == 90).all()  # it is never drawn over
    for screen, column in ((screens[26], 30), (screens[38], 38)):
        top = np.flatnonzero(screen[:, column] == 128)[0]
        assert screen[top - 1, column] == 255
    task = jumping_task("wide", 0)
    assert task.problem.max() + 1 == 286 - 18
    assert task.solved(task.best) == 1 and task.solved(0 * task.best) == 0


def test_the_game_is_the_same_on_any_background_and_can_be_won():
    def play(backgrounds, seed, chase):
        game = GloveCatch(backgrounds)
        infos, landed = [game.reset(seed=seed)[1]], False
        while not landed:
            _, reward, landed, _, info = game.step(
                1 + chase * np.sign(infos[-1]["gap"])
            )
            infos.append(info)
        assert len(infos) == 15 and (reward > 0) == (abs(info["gap"]) < 7)
        return infos, reward

    assert play(None, 0, 1) == play(UNSEEN, 0, 1)
    assert np.mean([play(None, seed, 1)[1] for seed in range(100)]) > 0.9
    assert np.mean([play(None, seed, 0)[1] for seed in range(100)]) < -0.3


@pytest.mark.parametrize("bad", [[], SEEN[0], [SEEN[0] / 255], [SEEN[0][:10]]])
def test_bad_backgrounds_are_refused(bad):
    with pytest.raises(ValueError, match="backgrounds"):
        GloveCatch(bad)


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_gymnasium_accepts_the_game_and_the_wrapper(catching):
    game = gymnasium.make("metricrl/GloveCatch-v0", backgrounds=UNSEEN)
    check_env(game.unwrapped)
    check_env(LandmarkObservation(game, catching))


def test_the_wrapper_shows_the_features_and_their_change(catching):
    game = GloveCatch(UNSEEN, render_mode="rgb_array")
    env = LandmarkObservation(game, catching)
    for seed in range(2):
        before, change = np.split(env.reset(seed=seed)[0], 2)
        assert not change.any()
        seen = env.step(0)[0]
        now, change = np.split(seen, 2)
        assert np.allclose(now, catching.transform(game.render()[None])[0])
        known = np.isclose(change, now - before, atol=1e-4)
        assert known.mean() > 0.6 and not change[~known].any() and 4 in change
    assert len(env.feature_names) == len(seen)


def test_the_wrapper_refuses_what_it_cannot_use(catching):
    with pytest.raises(NotFittedError):
        LandmarkObservation(GloveCatch(), Landmarks())
    with pytest.raises(TypeError, match="fitted Landmarks"):
        LandmarkObservation(GloveCatch(), QMetric())
    with pytest.raises(ValueError, match="fitted on images"):
        LandmarkObservation(gymnasium.make("CartPole-v1"), catching)


def test_frames_are_stacked_after_the_wrapper(catching):
    stack = gymnasium.wrappers.FrameStackObservation
    with pytest.raises(ValueError, match="Stack frames after"):
        LandmarkObservation(stack(GloveCatch(), 4), catching)
    for shape in (9, 4, 64, 64), (9, 4, 64, 64, 3):
        with pytest.raises(ValueError, match="tack .*after LandmarkObservation"):
            Landmarks().fit(np.zeros(shape))
    env = stack(LandmarkObservation(GloveCatch(), catching), 4)
    assert env.reset(seed=0)[0].shape == (4, 2 * len(catching.mean_))


def test_the_plot_rings_each_landmark_and_fades_the_rejected(fitted):
    landmarks, X = fitted
    weights = landmarks.get_feature_names_out() == "L1 row"
    ax = plot_landmarks(landmarks, X[0], weights=weights)
    rings = np.array([line.get_xydata()[0, ::-1] for line in ax.lines[::2]])
    assert np.array_equal(rings, landmarks.locate(X[:1])[0])
    ax.figure.canvas.draw()
    centres = ax.transData.transform(rings[:, ::-1])
    for label, centre in zip(ax.texts, centres, strict=True):
        corners = label.get_window_extent().get_points()
        assert np.hypot(*(corners.mean(axis=0) - centre)) < 14 * ax.figure.dpi / 72
    assert ax.lines[0].get_alpha() < 0.5 < ax.lines[2].get_alpha()
    with pytest.raises(ValueError, match="weights has shape"):
        plot_landmarks(landmarks, X[0], weights=[1])
    plt.close("all")


@pytest.fixture(scope="module", params=[1, 3], ids=["grey tiles", "coloured tiles"])
def disc(request):
    """A red disc over fixed tiles, its places, and the landmarks of those frames."""
    rng, (rows, columns) = np.random.default_rng(1), np.mgrid[:64, :64]
    tiles = rng.uniform(0.2, 0.7, (8, 8, request.param))[rows // 8, columns // 8]
    places, frames = rng.uniform(5, 59, (200, 2)), np.zeros((200, 64, 64, 3)) + tiles
    for frame, (row, column) in zip(frames, places, strict=True):
        frame[np.hypot(rows - row, columns - column) <= 4] = 1, 0, 0
    return frames, places, Landmarks(random_state=0).fit(frames)


def test_scenery_that_an_object_passes_over_is_no_landmark(disc):
    frames, places, landmarks = disc
    assert len(landmarks.patches_) == 1
    assert np.abs(landmarks.locate(frames)[:, 0] - places).mean() < 0.5


@pytest.mark.parametrize("shift, factor", [(-0.5, 2), (-0.45, 6), (0, 0.3)])
def test_rescaled_frames_are_refused(disc, shift, factor):
    frames, _, landmarks = disc
    with pytest.raises(ValueError, match="Scale them alike"):
        landmarks.locate((frames[:20] + shift) * factor)


def test_frames_that_are_a_little_dimmer_are_read_rightly(disc):
    frames, places, landmarks = disc
    assert np.abs(landmarks.locate(0.9 * frames[:20])[:, 0] - places[:20]).mean() < 0.5


def test_a_frame_without_its_object_is_no_error(disc):
    frames, _, landmarks = disc
    assert np.isnan(landmarks.locate(np.median(frames, axis=0)[None])).all()


def test_either_policy_finds_the_ball_on_unseen_photographs():
    policy = KernelPolicy(make_pipeline(Landmarks(), QMetric()), random_state=0)
    nearest, scores = NeighborPolicy(QMetric(), random_state=0), []
    for seed in range(4):
        task = ball_task(SEEN, UNSEEN, seed)
        task = task._replace(X_test=task.X_test[:200], best=task.best[:200])
        task = task._replace(problem=task.problem[:200])
        by_kernel, see = task.success(policy), policy.metric_[0].transform
        features = task._replace(X=see(task.X), X_test=see(task.X_test))
        scores.append([by_kernel, features.success(nearest)])
    assert np.mean(scores, axis=0).min() > 0.85
    with pytest.raises(ValueError, match="The fit saw"):
        policy.predict(task.X_test[:, 1:])
