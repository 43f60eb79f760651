"""Every setting of a training run. Each is a flag, an ACTLINE_* variable and a TOML key."""

from typing import Annotated, Any, Literal

from cyclopts import Parameter
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from actline.errors import ActlineError, explain


def _as_number(value: Any) -> Any:
    """By itself pydantic takes `true` for 1, and refuses the flag `--steps 1e6`."""
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return float(value) if isinstance(value, str) else value


Number = BeforeValidator(_as_number)
Count = Annotated[int, Field(ge=0), Number]
Size = Annotated[int, Field(gt=0), Number]
Amount = Annotated[float, Field(ge=0), Number]
Rate = Annotated[float, Field(gt=0), Number]
Fraction = Annotated[float, Field(ge=0, le=1), Number]
Decay = Annotated[float, Field(ge=0, lt=1), Number]
Several = Parameter(consume_multiple=True, negative="")


class Config(BaseModel):
    """The defaults here are TD3's on vectors; `presets` adapts them to the algorithm and task."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    # The run
    algo: Literal["td3", "ddpg", "dqn"] = "td3"
    """td3 or ddpg for continuous actions, dqn for discrete ones."""
    tuned: bool = True
    """Start from the settings tuned for this task, if it is a standard one."""
    steps: Size = 100_000
    """Environment steps to train for, over all environments."""
    seed: Annotated[Count, Field(lt=2**32)] = 0
    """The same seed gives the same run on one machine."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """cpu, cuda or cuda:N; auto takes CUDA where there is one."""
    threads: Size = 1
    """CPU threads for the networks."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the large products in training; auto takes bfloat16 on a CPU that has it."""
    eval_every: Count = 5000
    """Steps between evaluations; 0: only at the end."""
    eval_episodes: Size = 10
    """Episodes in each evaluation."""
    checkpoint_every: Count = 25_000
    """Steps between checkpoints; 0: only at the start and the end."""
    push_when: Literal["better", "always"] = "better"
    """Push only weights that evaluate at least as well as those served, or all evaluated ones."""
    push_timeout: Amount = 30
    """Seconds to wait for the server, before training and for the final weights."""

    # The environment
    env_kwargs: Annotated[dict[str, Any], Parameter(parse=False)] = {}
    """Keyword arguments of gymnasium.make."""
    envs: Size = 1
    """Copies of the environment that step together."""
    env_processes: bool = False
    """Give each copy a process of its own, for slow simulators."""
    frame_stack: Size = 1
    """Consecutive observations that the policy sees at once."""

    # The networks
    hidden: Annotated[tuple[Size, ...], Field(min_length=1), Several] = (256, 256)
    """Sizes of the hidden layers."""
    layer_norm: bool = False
    """Normalise the hidden layers of the critics."""
    orthogonal_init: bool = False
    """Start from orthogonal weights and zero biases."""
    normalise: bool = True
    """Standardise vector observations by their running mean and deviation."""
    encoder: Literal["nature", "vgg"] = "nature"
    """The convolutions that read images."""
    features: Size = 64
    """Size of an encoder's output."""
    shared_encoder: bool = True
    """One encoder, trained by the critics. Otherwise the actor and each critic have their own."""
    random_shift: Count = 2
    """Shift each replayed image by up to this many pixels."""

    # Replay
    buffer_size: Annotated[Size, Field(lt=2**31)] = 1_000_000
    """Observations kept for replay."""
    batch_size: Size = 256
    """Transitions in each update."""
    gamma: Fraction = 0.99
    """The discount γ."""
    n_step: Size = 1
    """Rewards summed before the target bootstraps."""
    reward_clip: Amount = 0
    """Clip each reward to ± this; 0: no clipping."""
    prioritised: bool = False
    """Replay transitions by their TD error: PER for dqn, LAP for td3 and ddpg."""
    priority_alpha: Fraction = 0.6
    """The exponent α from TD error to priority."""
    priority_beta: Fraction = 0.4
    """dqn: the first exponent β of the importance weights."""
    priority_beta_steps: Size = 100_000
    """dqn: steps over which β rises to 1."""
    priority_clip: Amount = 0
    """Clip the TD error to this before it becomes a priority; 0: no clipping."""

    # When to update
    warmup_steps: Count = 1000
    """Steps of uniformly random actions at the start."""
    first_update: Count | None = None
    """The step at which updates begin; by default, when the warm-up ends."""
    update_every: Size = 10
    """Steps between rounds of updates."""
    updates_per_step: Rate = 1
    """Updates for each environment step; may be a fraction."""
    updates_per_episode: Count = 0
    """If set, make this many updates after each episode, and none by steps."""

    # How to update
    actor_lr: Rate = 1e-3
    """The actor's learning rate."""
    critic_lr: Rate = 1e-3
    """The learning rate of the critics, or of dqn's network."""
    adam_betas: tuple[Decay, Decay] = (0.9, 0.999)
    """Adam's decay rates."""
    critic_weight_decay: Amount = 0
    """Weight decay of the critics, or of dqn's network."""
    optimiser: Literal["adam", "adamw"] = "adam"
    """adam adds the weight decay to the gradient (L2); adamw applies it to the weights."""
    max_grad_norm: Amount = 0
    """Clip each gradient to this norm; 0: no clipping."""
    tau: Annotated[Rate, Field(le=1)] = 0.005
    """How far the targets move towards their networks each time; 1 copies them."""
    critics: Size = 2
    """td3: critics whose minimum makes the target."""
    policy_delay: Size = 2
    """td3: critic updates for each update of the actor and the targets."""
    target_noise: Amount = 0.2
    """td3: σ of the noise on the target action."""
    target_noise_clip: Amount = 0.5
    """td3: the bound on that noise."""
    double: bool = True
    """dqn: let the online network choose the action that the target network values."""
    target_every: Size = 1
    """dqn: updates between moves of the target."""

    # Exploration
    exploration: Literal["gaussian", "ou", "epsilon", "softmax"] = "gaussian"
    """gaussian or ou (Ornstein-Uhlenbeck) for td3 and ddpg; epsilon or softmax for dqn."""
    noise: Amount = 0.1
    """σ of the gaussian or ou noise, on actions scaled to ±1."""
    ou_theta: Fraction = 0.15
    """How fast ou noise returns to zero."""
    epsilon_start: Fraction = 1
    """The first chance ε of a random action."""
    epsilon_end: Fraction = 0.05
    """The last ε."""
    epsilon_steps: Size = 10_000
    """Steps over which ε falls."""
    temperature: Rate = 1
    """The temperature of softmax exploration."""

    @model_validator(mode="wrap")
    @classmethod
    def _explained(cls, settings: Any, build: Any) -> Any:
        """A bad value gets the same one-line error from a flag as from a file."""
        try:
            return build(settings)
        except ValidationError as error:
            raise ActlineError(f"bad setting: {explain(error)}", "config") from error
