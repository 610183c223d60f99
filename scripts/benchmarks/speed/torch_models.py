"""The two models as one would write them in PyTorch, with Keras's weights."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# The arrays of each Keras layer that has any, by its name, in the model's order.
Weights = dict[str, list[np.ndarray]]


class GatedTanh(nn.Module):
    def __init__(self, kernel: np.ndarray, bias: np.ndarray) -> None:
        """The first half of the columns gives the values, and the second the gates."""
        super().__init__()
        halves = zip(np.split(kernel, 2, axis=1), np.split(bias, 2), strict=True)
        self.values, self.gates = (_linear(*half) for half in halves)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.tanh(self.values(inputs)) * torch.sigmoid(self.gates(inputs))


class Arithmetic(nn.Module):
    def __init__(self, weights: Weights, first_digit: int, scale: float) -> None:
        super().__init__()
        operations, gru, digits, values, gates, result = weights.values()
        self.operations, self.gru = _embedding(*operations), _gru(*gru)
        self.digits, self.result = _embedding(*digits), _linear(*result)
        self.hidden = GatedTanh(*map(np.hstack, zip(values, gates, strict=True)))
        self.first_digit, self.scale = first_digit, scale

    def encode(self, operations: Tensor) -> Tensor:
        return self.gru(self.operations(operations))[1][0]

    def forward(self, embeddings: Tensor, digits: Tensor) -> Tensor:
        joined = torch.cat([embeddings, self.digits(digits - self.first_digit)], 1)
        return self.result(self.hidden(joined))[:, 0] * self.scale


class Butd(nn.Module):
    """Returns logits. As in the paper, each region is joined to the question."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.words, self.gru = _embedding(*weights["words"]), _gru(*weights["gru"])
        of_question, bias = weights["attention_question"]
        kernel = np.vstack([*weights["attention_regions"], of_question])
        self.attention = GatedTanh(kernel, bias)
        self.attention_logits = _linear(*weights["attention_logits"])
        self.question, self.image, self.joint = (
            GatedTanh(*weights[name]) for name in ("question", "image", "joint")
        )
        self.scores = _linear(*weights["scores"])

    def forward(self, tokens: Tensor, regions: Tensor) -> Tensor:
        return self.answer(self.encode(tokens), regions)

    def encode(self, tokens: Tensor) -> Tensor:
        words = functional.normalize(self.words(tokens), dim=-1)
        packed = nn.utils.rnn.pack_padded_sequence(
            words, (tokens != 0).sum(1), batch_first=True, enforce_sorted=False
        )
        return self.gru(packed)[1][0]

    def answer(self, question: Tensor, regions: Tensor) -> Tensor:
        regions = functional.normalize(regions, dim=-1)
        tiled = question[:, None].expand(-1, regions.shape[1], -1)
        hidden = self.attention(torch.cat([regions, tiled], -1))
        weights = self.attention_logits(hidden).softmax(1)
        seen = torch.bmm(weights.transpose(1, 2), regions)[:, 0]
        return self.scores(self.joint(self.question(question) * self.image(seen)))


def _embedding(table: np.ndarray) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.tensor(table), freeze=False)


def _linear(kernel: np.ndarray, bias: np.ndarray | None = None) -> nn.Linear:
    layer = nn.Linear(kernel.shape[0], kernel.shape[1], bias=bias is not None)
    _load(layer, {"weight": kernel.T} | ({} if bias is None else {"bias": bias}))
    return layer


def _gru(kernel: np.ndarray, recurrent: np.ndarray, biases: np.ndarray) -> nn.GRU:
    def reordered(columns: np.ndarray) -> np.ndarray:
        update, reset, new = np.split(columns, 3, axis=-1)
        return np.concatenate([reset, update, new], -1).T

    layer = nn.GRU(len(kernel), len(recurrent), batch_first=True)
    names = "weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"
    arrays = map(reordered, (kernel, recurrent, *biases))
    _load(layer, dict(zip(names, arrays, strict=True)))
    return layer


def _load(layer: nn.Module, arrays: dict[str, np.ndarray]) -> None:
    layer.load_state_dict({k: torch.tensor(v.copy()) for k, v in arrays.items()})
