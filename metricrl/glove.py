"""A game of catch in front of photographs, as a Gymnasium environment."""

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike

from .validation import Array, check_choice

SCREEN = 64  # pixels each way
LAST = SCREEN - 5  # the last row or column at which a ball or a decoy fits
SPEED = 4  # of the glove, and of everything that falls
PAINTS = {
    ".": (0, 0, 0, 0),
    "w": (250, 250, 245, 255),
    "r": (210, 30, 40, 255),
    "t": (200, 130, 50, 255),
    "k": (40, 25, 15, 255),
    "b": (40, 110, 230, 255),
    "g": (30, 150, 60, 255),
    "y": (250, 220, 40, 255),
    "p": (170, 60, 200, 255),
}


def sprite(rows: str) -> Array:
    """Turn words of `PAINTS`, one for each row, into an RGBA picture."""
    return np.array([[PAINTS[dot] for dot in row] for row in rows.split()], np.uint8)


BALL = sprite(".www. wrwrw wrwrw wrwrw .www.")
GLOVE = sprite("tt.....tt ttktktktt tktktktkt .ttttttt. ..ttttt..")
DECOYS = (
    sprite("b...b bbwbb bbkbb .bbb. ..b.."),
    sprite("..ggg .ggyg ggygg gygg. yg..."),
    sprite("pp.pp ppypp .pyp. ppkpp p...p"),
)


def check_backgrounds(backgrounds: Iterable[ArrayLike]) -> list[Array]:
    """Return grey or RGB pictures as RGB, each at least as large as the screen."""
    pictures = [np.atleast_3d(picture) for picture in backgrounds]
    if not pictures:
        raise ValueError("backgrounds is empty: pass a list of pictures.")
    for picture in pictures:
        small = min(picture.shape[:2]) < SCREEN
        if small or picture.shape[2:] not in ((1,), (3,)) or picture.dtype != np.uint8:
            raise ValueError(
                "backgrounds must be a list of uint8 pictures, (h, w) or (h, w, 3), at "
                f"least {SCREEN} x {SCREEN}; one is {picture.dtype}, {picture.shape}."
            )
    return [np.broadcast_to(each, (*each.shape[:2], 3)) for each in pictures]


def crop(
    pictures: Sequence[Array], rng: np.random.Generator, side: int = SCREEN
) -> Array:
    """Copy a random square from a random one of `pictures`."""
    picture = pictures[int(rng.integers(len(pictures)))]
    top, left = rng.integers(np.subtract(picture.shape[:2], side - 1))
    return picture[top : top + side, left : left + side].copy()


def paste(screen: Array, picture: Array, row: int, column: int) -> None:
    """Draw an RGBA picture on `screen`, with its corner at a place where it fits."""
    under = screen[row : row + picture.shape[0], column : column + picture.shape[1]]
    np.copyto(under, picture[..., :3], where=picture[..., 3:] > 0)


class GloveCatch(gymnasium.Env):
    """Move a glove under a falling ball, while three decoys fall too.

    Make it with ``gymnasium.make("metricrl/GloveCatch-v0", backgrounds=pictures)``.

    Observation
        The screen, in ``Box(0, 255, (64, 64, 3), uint8)``. Each episode is played in
        front of a new crop of a background. The seed of ``reset`` gives the same
        throw whatever the backgrounds.
    Action
        0, 1 or 2: move the glove 4 pixels left, stay, or move it 4 pixels right.
    Dynamics
        The ball and the decoys fall 4 pixels a step. Each drifts by a fixed amount,
        up to 2 pixels a step, and bounces off the sides. Decoys come round again.
    Reward
        After 14 steps the ball lands and the episode terminates, with +1 if the ball
        overlaps the glove and -1 if not. Other steps pay 0.
    Info
        "gap" is how many pixels the ball's centre lies to the right of the glove's.

    Parameters
    ----------
    backgrounds : list of uint8 arrays of shape (h, w) or (h, w, 3), optional
        At least 64 x 64. None is plain grey.
    render_mode : {None, "rgb_array"}, default=None
        With "rgb_array", ``render`` returns the screen.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 6}

    def __init__(
        self,
        backgrounds: Iterable[ArrayLike] | None = None,
        *,
        render_mode: str | None = None,
    ) -> None:
        if backgrounds is None:
            backgrounds = [np.full((SCREEN, SCREEN), 128, np.uint8)]
        self.backgrounds = check_backgrounds(backgrounds)
        if render_mode is not None:
            check_choice(render_mode, "render_mode", self.metadata["render_modes"])
        self.render_mode = render_mode
        self.observation_space = Box(0, 255, (SCREEN, SCREEN, 3), np.uint8)
        self.action_space = Discrete(3)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Throw a ball, and return the first screen."""
        super().reset(seed=seed)
        rng = self.np_random
        self._rows, self._columns = rng.integers(LAST + 1, size=(2, len(DECOYS) + 1))
        self._rows[-1] = 0  # the ball comes last, so that it is drawn on top
        self._drifts = rng.integers(-2, 3, size=len(self._rows))
        self._glove = int(rng.integers(SCREEN - GLOVE.shape[1] + 1))
        scenery = np.random.default_rng(rng.integers(2**63))
        self._background = crop(self.backgrounds, scenery)
        return self._screen(), self._info()

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Move the glove, and let everything else fall."""
        if not self.action_space.contains(action):
            raise ValueError(f"action must be 0, 1 or 2; got {action!r}.")
        glove = self._glove + SPEED * (int(action) - 1)
        self._glove = min(max(glove, 0), SCREEN - GLOVE.shape[1])
        self._rows = (self._rows + SPEED) % (LAST + 1)
        ahead = self._columns + self._drifts
        self._drifts[(ahead < 0) | (ahead > LAST)] *= -1
        self._columns += self._drifts
        landed = bool(self._rows[-1] + SPEED > LAST)
        caught = -BALL.shape[1] < self._columns[-1] - self._glove < GLOVE.shape[1]
        reward = (1.0 if caught else -1.0) if landed else 0.0
        return self._screen(), reward, landed, False, self._info()

    def render(self) -> Any:
        """Return the screen, shape (64, 64, 3)."""
        return None if self.render_mode is None else self._screen()

    def _info(self) -> dict[str, Any]:
        middle = self._glove + (GLOVE.shape[1] - BALL.shape[1]) // 2
        return {"gap": int(self._columns[-1] - middle)}

    def _screen(self) -> Array:
        screen = self._background.copy()
        *decoys, ball = zip((*DECOYS, BALL), self._rows, self._columns, strict=True)
        for thing in (*decoys, (GLOVE, LAST, self._glove), ball):
            paste(screen, *thing)
        return screen


gymnasium.register("metricrl/GloveCatch-v0", entry_point="metricrl.glove:GloveCatch")
