"""A task that can only be solved from pixels: `actline_trainer.reach:PixelReach-v0`."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

SIZE = 64
SPEED = 0.1
BLOB = 0.15
GRID = np.linspace(-1, 1, SIZE)
FIELDS = np.array([1.6, 0.4])
"""How far from a hand its wide and its close camera see."""
COLOURS = np.array([[1, 0.2, 0.2], [0.5, 0, 0], [0.2, 0.6, 1], [0, 0.2, 0.5]])

Image = NDArray[np.uint8]


class PixelReach(gym.Env[Image, NDArray[np.float32]]):
    """Two hands each reach for a goal of their own. All four are placed anew in each episode.

    The observation is 4×64×64: each hand carries a wide and a close camera, in which its goal is
    a blob. The four actions are the hands' velocities, and the reward is minus their mean distance
    from their goals.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(0, 255, (4, SIZE, SIZE), np.uint8)
        self.action_space = gym.spaces.Box(-1, 1, (4,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Image, dict[str, Any]]:
        super().reset(seed=seed)
        self.hands, self.goals = self.np_random.uniform(-0.7, 0.7, (2, 2, 2))
        return self._image(), {}

    def step(self, action: NDArray[np.float32]) -> tuple[Image, float, bool, bool, dict[str, Any]]:
        self.hands = (self.hands + SPEED * action.clip(-1, 1).reshape(2, 2)).clip(-0.85, 0.85)
        distance = np.linalg.norm(self.goals - self.hands, axis=1).mean()
        return self._image(), -float(distance), False, False, {}

    def scripted_action(self) -> Any:
        """Straight to the goals, from the true positions."""
        return np.clip((self.goals - self.hands) / SPEED, -1, 1).ravel().astype(np.float32)

    def render(self) -> Any:
        return np.tensordot(self._image(), COLOURS, (0, 0)).clip(0, 255).astype(np.uint8)

    def _image(self) -> Image:
        points = ((self.goals - self.hands)[:, None] / FIELDS[:, None]).reshape(4, 2)
        across, down = np.exp(-0.5 * ((GRID - points.T[:, :, None]) / BLOB) ** 2)
        image: Image = (255 * down[:, :, None] * across[:, None, :]).astype(np.uint8)
        return image


gym.register("PixelReach-v0", f"{__name__}:PixelReach", max_episode_steps=50)
