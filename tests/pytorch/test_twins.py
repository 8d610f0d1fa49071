"""A converted model and its plain twin go through random sequences of what users do."""

import copy
import io
import pickle
import random

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import prune
from twins import PRECISIONS, assert_agree, error, twins

from gemmsmith.torch import convert

WIDTH, STEPS = 32, 25


class Adapter(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base

    def forward(self, x):
        result = self.base(x)
        return result + x.sum(-1, keepdim=True) / 8


def small_model():
    model = nn.Sequential(
        nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH, False)
    )
    model[3].weight = model[0].weight
    return model


def bert_block():
    bert = pytest.importorskip("transformers.models.bert.modeling_bert")
    config = bert.BertConfig(hidden_size=WIDTH, intermediate_size=WIDTH)
    return nn.Sequential(bert.BertIntermediate(config), nn.Linear(WIDTH, WIDTH))


class User:
    """Owns one of the twins. Two with the same seed make the same choices."""

    def __init__(self, model, precision, seed):
        self.model, self.precision, self.random = model, precision, random.Random(seed)
        self.is_ours = any(hasattr(x, "precision") for x in model.modules())
        self.views, self.dtype = [], torch.float32

    def values(self, *shape):
        generator = torch.Generator().manual_seed(self.random.getrandbits(32))
        return torch.randn(shape, generator=generator).to(self.dtype)

    def place(self):
        """A layer's parent, and its name there."""
        names = [name for name, x in self.model.named_modules() if isinstance(x, nn.Linear)]
        parent, _, name = self.random.choice(names).rpartition(".")
        return self.model.get_submodule(parent), name

    def layer(self):
        return getattr(*self.place())

    def weight(self):
        return self.random.choice([x for x in self.model.parameters() if x.ndim == 2])

    def rows(self):
        """Far enough from the old ones that a stale copy shows at any precision."""
        start = self.random.randrange(WIDTH - 6)
        return slice(start, start + 6), self.values(6, WIDTH) / 3

    def train(self):
        if any(x.is_inference() for x in self.model.parameters()):
            return
        kind = self.random.choice([{"fused": True}, {"foreach": True}, {"foreach": False}])
        optimizer = torch.optim.SGD(self.model.parameters(), lr=0.05, **kind)
        optimizer.zero_grad()
        with torch.enable_grad():
            loss = (self.model(self.values(3, WIDTH)) * self.values(3, WIDTH)).sum()
            loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 20)
        optimizer.step()

    @torch.inference_mode()
    def write(self):
        weight, (rows, values) = self.weight(), self.rows()
        self.random.choice([weight, weight.data, weight.detach()])[rows] = values

    def keep_view(self):
        export = self.random.choice([lambda x: x, lambda x: x.numpy(), torch.from_dlpack])
        self.views.append(export(self.weight().detach()))

    @torch.inference_mode()
    def write_through_views(self):
        for view in self.views:
            rows, values = self.rows()
            view[rows] = values if torch.is_tensor(view) else values.numpy()

    def drop_views(self):
        self.views.clear()

    def load(self):
        state = {name: x.clone() for name, x in self.model.state_dict().items()}
        for x in state.values():
            if x.ndim == 2:
                rows, x[rows] = self.rows()
        assign = self.random.random() < 0.5
        with torch.inference_mode(not assign):
            self.model.load_state_dict(state, assign=assign)

    def cast(self):
        self.dtype = torch.float64 if self.dtype is torch.float32 else torch.float32
        with torch.inference_mode(self.random.random() < 0.3):
            self.model.half().to(self.dtype)

    def copy(self):
        self.model = copy.deepcopy(self.model)

    def pickle(self):
        self.model = pickle.loads(pickle.dumps(self.model))

    def save(self):
        torch.save(self.model, file := io.BytesIO())
        self.model = torch.load(io.BytesIO(file.getvalue()), weights_only=False)

    def share(self):
        self.views.clear()  # sharing moves the memory from under them
        self.layer().share_memory()

    def wrap(self):
        parent, name = self.place()
        setattr(parent, name, Adapter(getattr(parent, name)))

    def replace(self):
        layer = nn.Linear(WIDTH, WIDTH, bias=False)
        layer.weight = nn.Parameter(self.values(WIDTH, WIDTH) / 8)
        setattr(*self.place(), layer)

    def tie(self):
        weight = self.weight()
        with torch.inference_mode(weight.is_inference()):
            self.layer().weight = self.random.choice([weight, nn.Parameter(weight.data)])

    def prune(self):
        layer = self.layer()
        if not layer.weight.is_inference():
            prune.custom_from_mask(layer, "weight", self.values(WIDTH, WIDTH) > -1)
            self.model(self.values(1, WIDTH))
            prune.remove(layer, "weight")

    def offload(self):
        """As FSDP does: the storage is freed, and later filled again."""
        weight, values = self.weight(), self.values(WIDTH, WIDTH) / 8
        self.views.clear()
        with torch.inference_mode(weight.is_inference()):
            weight.data = weight.detach().clone()
            self.model(values)
            size = weight.untyped_storage().nbytes()
            weight.untyped_storage().resize_(0)
            weight.untyped_storage().resize_(size)
            weight.data.copy_(values)

    def offload_to_meta(self):
        state = self.model.state_dict()
        with torch.inference_mode(any(x.is_inference() for x in state.values())):
            self.model.to("meta").load_state_dict(state, assign=True)

    def trace(self):
        x, y = self.values(2, 3, WIDTH)
        assert_agree(make_fx(self.model)(x)(y), self.model(y), self.precision)

    def convert(self):
        if self.is_ours:
            convert(self.model, precision=self.precision)


ACTIONS = [
    *(User.train, User.write, User.keep_view, User.write_through_views, User.drop_views, User.load),
    *(User.cast, User.copy, User.pickle, User.save, User.share, User.wrap, User.replace, User.tie),
    *(User.prune, User.offload, User.offload_to_meta, User.trace, User.convert),
]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("make", [small_model, pytest.param(bert_block, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(x, marks=pytest.mark.slow) for x in range(1, 16))]
)
@torch.no_grad()
def test_they_agree_after_each_step(seed, make, precision):
    torch.manual_seed(seed)
    users = [User(model, precision, seed) for model in twins(make(), precision)]
    actions = [User.convert, *random.Random(seed).choices(ACTIONS, k=STEPS)]
    has_rounded = False
    for action in actions:
        print(action.__name__)  # shown on a failure
        outputs = []
        for user in users:
            action(user)
            with user.random.choice([torch.no_grad, torch.inference_mode])():
                outputs.append(user.model(user.values(16, WIDTH)))
        wanted, actual = outputs
        assert_agree(actual, wanted, precision)
        has_rounded |= error(actual, wanted) > 1e-4
    assert has_rounded or precision is None
